"""What a real card would refuse, round or run slowly, and where in the source it is asked for."""

import inspect
import traceback
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import torch

ROOT = Path(__file__).parents[2]
# The callers of an operator that are never to blame for it.
MACHINERY = (str(Path(__file__).parent), str(Path(torch.__file__).parent))


class Kind(Enum):
    MATH_ATTENTION = "attention falls to the math kernel"
    BIAS_ONLY_GRADIENT = "only attention's bias needs a gradient"
    GRID_LIMIT = "a batch, head or channel count is over CUDA's grid limit of 65,535"
    INDEX_LIMIT = "a tensor is too large for 32-bit indices"
    CPU_TENSOR = "a CPU tensor is mixed with CUDA tensors"
    HOST_WAIT = "the host waits for the device"
    NO_GRADIENT = "a trainable parameter gets no gradient, so DDP would hang"
    ROUNDED_GEOMETRY = "TF32 or autocast would round a matrix product in geometry"


class Place(NamedTuple):
    file: str  # from the project's root, if it is in the project
    line: int


class Fault(NamedTuple):
    kind: Kind
    detail: str
    place: Place | None = None

    def __str__(self) -> str:
        text = f"{self.kind.value} ({self.detail})"
        if self.place is None:
            return text
        return f"{self.place.file}:{self.place.line}: {text}"


class Faults:
    """Keeps the first fault of each kind at each place: a network repeats its blocks."""

    def __init__(self) -> None:
        self.found: list[Fault] = []

    def report(self, kind: Kind, detail: str) -> None:
        place = calling_place()
        if not any(fault.kind == kind and fault.place == place for fault in self.found):
            self.found.append(Fault(kind, detail, place))


def calling_place() -> Place | None:
    """The innermost line that is neither a library's nor this package's."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        file = frame.f_code.co_filename
        if frame.f_globals.get("__name__") == "bench.fake_cuda.backward":
            return None  # a gradient formula, which has no line in Python
        if file.startswith(MACHINERY) or "site-packages" in file:
            continue
        return Place(file.removeprefix(f"{ROOT}/"), line)
    return None

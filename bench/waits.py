"""Finds, on any device, the operations at which the host would wait for a GPU."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__", "__array__"}
# Their result, or its size, depends on the values.
KERNELS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount"}
KERNELS |= {"is_nonzero", "_linalg_check_errors", "unique_dim", "unique_consecutive"}


class _Finding:
    def __init__(self) -> None:
        self.places: list[str] = []
        self.inside_a_read = False  # whose kernel must not count again

    def note(self, name: str) -> None:
        frames = [frame for frame in traceback.extract_stack() if frame.filename != __file__]
        # An unfused optimiser reads its step counters, but they never leave the host.
        if self.inside_a_read or "torch/optim/" in frames[-1].filename:
            return
        ours = [frame for frame in frames if "site-packages" not in frame.filename]
        self.places.append(f"{name} at {ours[-1].filename}:{ours[-1].lineno}")


class _Functions(TorchFunctionMode):
    def __init__(self, finding: _Finding) -> None:
        super().__init__()
        self.finding = finding

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(call, "__name__", ""), kwargs or {}
        uploads = name == "new_tensor" or (name in ("tensor", "as_tensor") and "device" in kwargs)
        if not (name in READS or uploads):
            return call(*args, **kwargs)
        self.finding.note(name)
        self.finding.inside_a_read = True
        try:
            return call(*args, **kwargs)
        finally:
            self.finding.inside_a_read = False


class _Kernels(TorchDispatchMode):
    def __init__(self, finding: _Finding) -> None:
        super().__init__()
        self.finding = finding

    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = call.overloadpacket.__name__
        masked = name == "index" and any(i is not None and i.dtype == torch.bool for i in args[1])
        if name in KERNELS or masked:
            self.finding.note(name)
        return call(*args, **(kwargs or {}))


@contextmanager
def device_waits() -> Iterator[list[str]]:
    """Yields a list that fills with 'operation at file:line'."""
    finding = _Finding()
    with _Functions(finding), _Kernels(finding):
        yield finding.places

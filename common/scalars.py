"""`metrics.jsonl` and TensorBoard: the same numbers, for programs and for people."""

import json
import math
import re
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event

from common.files import atomic_write

WHOLE_ROW = re.compile(rb'\{"step": \d+, [^{}\0]*\}')  # not one that a crash cut short


class ScalarFiles:
    """One JSON line for each step, whatever was logged at it and however often the run resumed."""

    def __init__(self, folder: Path, done: int, cleanup: ExitStack) -> None:
        self.folder, path = folder, folder / "metrics.jsonl"
        stored = path.read_bytes().splitlines() if path.exists() else []
        whole = (line + b"\n" for line in stored if WHOLE_ROW.fullmatch(line))
        lines = [line for line in whole if json.loads(line)["step"] <= done]
        with atomic_write(path) as file:
            file.writelines(lines)
        self.file = cleanup.enter_context(path.open("r+b", buffering=0))
        self.last_row = json.loads(lines[-1]) if lines else {}
        self.last_offset = sum(map(len, lines[:-1]))
        (folder / "train.events").mkdir(exist_ok=True)
        # Not SummaryWriter: on a full disk its thread dies, and the run would wait for it forever.
        board = EventsWriter(str(folder / "train.events/events"), f".{time.time_ns()}")
        self.board = cleanup.enter_context(closing(board))
        self._show(done + 1, session_log={"status": "START"})  # hides all later steps

    def _show(self, step: int, **content: Any) -> None:
        self.board.write_event(Event(wall_time=time.time(), step=step, **content))
        self.board.flush()

    def write(self, step: int, scalars: dict[str, float]) -> None:
        finite = [{"tag": k, "simple_value": v} for k, v in scalars.items() if math.isfinite(v)]
        self._show(step, summary={"value": finite})
        if self.last_row.get("step") != step:
            self.last_row, self.last_offset = {"step": step}, self.file.seek(0, 2)  # the end
        self.last_row |= {k: v if math.isfinite(v) else None for k, v in scalars.items()}
        self.file.seek(self.last_offset)
        self.file.write(json.dumps(self.last_row).encode() + b"\n")
        self.file.truncate()

    def write_picture(self, step: int, name: str, picture: Any) -> None:
        """picture: (H, W, 3), uint8 RGB. The file shows the newest; TensorBoard keeps them all."""
        shown = summary.image(f"val/{name}", picture, dataformats="HWC")
        self._show(step, summary=shown)
        with atomic_write(self.folder / "pictures" / f"{name}.png") as file:
            file.write(shown.value[0].image.encoded_image_string)

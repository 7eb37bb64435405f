"""`metrics.jsonl` and TensorBoard: the same numbers, for programs and for people."""

import json
import math
import os
import re
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboardX import SummaryWriter

from common.files import atomic_write

WHOLE_ROW = re.compile(rb'\{"step": \d+, [^{}\0]*\}')  # not one that a crash cut short


class ScalarFiles:
    """One JSON line for each step, whatever was logged at it and however often the run resumed."""

    def __init__(self, folder: Path, done: int, cleanup: ExitStack) -> None:
        self.folder = folder
        path = folder / "metrics.jsonl"
        stored = path.read_bytes().splitlines() if done and path.exists() else []
        whole = (line + b"\n" for line in stored if WHOLE_ROW.fullmatch(line))
        lines = [line for line in whole if json.loads(line)["step"] <= done]
        with atomic_write(path) as file:
            file.writelines(lines)
        self.file = cleanup.enter_context(path.open("r+b", buffering=0))
        self.last_row = json.loads(lines[-1]) if lines else {}
        self.last_offset = sum(map(len, lines[:-1]))
        events, purge = str(folder / "train.events"), done + 1 if done else 0
        unique = f".{uuid.uuid4().hex[:8]}"  # two starts in one second would share a file
        board = SummaryWriter(events, purge_step=purge, flush_secs=10, filename_suffix=unique)
        self.board = cleanup.enter_context(board)

    def write(self, step: int, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            if math.isfinite(value):
                self.board.add_scalar(name, value, step)
        if self.last_row.get("step") != step:
            self.last_row, self.last_offset = {"step": step}, self.file.seek(0, os.SEEK_END)
        self.last_row |= {k: v if math.isfinite(v) else None for k, v in scalars.items()}
        self.file.seek(self.last_offset)
        self.file.write(json.dumps(self.last_row).encode() + b"\n")
        self.file.truncate()

    def write_picture(self, step: int, name: str, picture: np.ndarray) -> None:
        """picture: (H, W, 3), uint8 RGB. The file shows the newest; TensorBoard keeps them all."""
        self.board.add_image(f"val/{name}", picture, step, dataformats="HWC")
        with atomic_write(self.folder / "pictures" / f"{name}.png") as file:
            Image.fromarray(picture).save(file, format="PNG", compress_level=1)

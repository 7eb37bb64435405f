"""`metrics.jsonl` and TensorBoard: the same numbers, for programs and for people."""

import json
import math
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboardX import SummaryWriter

from common.files import atomic_write


class ScalarFiles:
    """One JSON line for each step, whatever was logged at it and however often the run resumed."""

    def __init__(self, folder: Path, done: int) -> None:
        self.folder = folder
        path = folder / "metrics.jsonl"
        rows = [row for row in _read_rows(path) if row["step"] <= done and done > 0]
        lines = [json.dumps(row).encode() + b"\n" for row in rows]
        if not path.exists() or path.read_bytes() != b"".join(lines):
            with atomic_write(path) as file:
                file.writelines(lines)
        self.file = path.open("r+b", buffering=0)
        self.last_row = rows[-1] if rows else {}
        self.last_offset = sum(map(len, lines[:-1]))
        self.board = SummaryWriter(
            str(folder / "train.events"),
            purge_step=done + 1 if done else 0,
            flush_secs=10,
            filename_suffix=f".{uuid.uuid4().hex[:8]}",  # two starts in a second share a name
        )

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

    def close(self) -> None:
        self.file.close()
        self.board.close()


def _read_rows(path: Path) -> list[dict[str, Any]]:
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:  # a line that a crash cut short
            continue
    return rows

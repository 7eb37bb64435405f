"""Point clouds as binary PLY files."""

from pathlib import Path

import numpy as np

from common.files import atomic_write


def write_points(path: Path, points: np.ndarray, colours: np.ndarray) -> None:
    """points: (N, 3) floats. colours: (N, 3) uint8 RGB."""
    vertices = np.empty(len(points), [("position", "<f4", 3), ("colour", "u1", 3)])
    vertices["position"], vertices["colour"] = points, colours
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    with atomic_write(path) as file:
        file.write("\n".join([*header, "end_header\n"]).encode() + vertices.tobytes())

"""Writing data files the way other programs do."""

from pathlib import Path

import cv2
import numpy as np


def pfm_bytes(values, order="<", header="{kind}\n{width} {height}\n{sign}1.0\n"):
    kind, sign = "PF" if values.ndim == 3 else "Pf", "-" if order == "<" else ""
    text = header.format(kind=kind, width=values.shape[1], height=values.shape[0], sign=sign)
    return text.encode() + values[::-1].astype(f"{order}f4").tobytes()


def save(path, content):
    """By suffix. Colour arrays are RGB."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif path.suffix == ".pfm":
        path.write_bytes(pfm_bytes(content))
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        pixels = content[..., ::-1] if content.ndim == 3 else content
        path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())
    return path


def read_ply(path):
    """Positions (N, 3) and colours (N, 3)."""
    header, _, body = path.read_bytes().partition(b"end_header\n")
    vertices = np.frombuffer(body, [("position", "<f4", 3), ("colour", "u1", 3)])
    assert f"element vertex {len(vertices)}\n".encode() in header
    return vertices["position"], vertices["colour"]

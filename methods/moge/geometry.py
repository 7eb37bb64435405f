"""Point maps, and thinning them out. K is normalised here: its rows are divided by W and H."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor


def pixel_centres(count: int, device: torch.device | None = None) -> Tensor:
    """As shares of the side."""
    return torch.linspace(0.5 / count, 1 - 0.5 / count, count, device=device)


def unproject(depth: Tensor, K: Tensor) -> Tensor:
    """Depth (B, H, W) and K (B, 3, 3) to camera-frame points (B, H, W, 3)."""
    v, u = (pixel_centres(side, depth.device) for side in depth.shape[1:])
    x, y = (u - K[:, 0, 2:]) / K[:, 0, :1], (v - K[:, 1, 2:]) / K[:, 1, 1:2]
    return torch.stack([x[:, None] * depth, y[:, :, None] * depth, depth], dim=3)


def image_plane(size: torch.Size | tuple[int, int], aspect: float, like: Tensor) -> Tensor:
    """(H, W, 2): each pixel's place from the image's centre, in half diagonals."""
    # Not linspace, which would compile anew for each size.
    v, u = ((2 * torch.arange(side, device=like.device) + 1) / side - 1 for side in size)
    v, u = (axis / math.sqrt(1 + aspect**2) for axis in (v, u))
    return torch.stack(torch.meshgrid(aspect * u, v, indexing="xy"), dim=2).to(like.dtype)


def nearest_valid(valid: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Resizing that keeps sparse points: each cell takes its valid pixel nearest to its centre.

    valid: (B, H, W). Returns that pixel's flat index, and whether there is one; (B, h·w) each.
    """
    (rows, dy), (columns, dx) = (
        _windows(side, cells, valid.device)
        for side, cells in zip(valid.shape[1:], size, strict=True)
    )
    index = (rows[:, None, :, None] * valid.shape[2] + columns[:, None]).flatten(2).flatten(0, 1)
    distance = (dy[:, None, :, None] + dx[:, None]).flatten(2).flatten(0, 1)
    candidates = valid.flatten(1).index_select(1, index.flatten()).view(len(valid), *index.shape)
    least, place = torch.where(candidates, distance, torch.inf).min(2)
    return index.expand_as(candidates).gather(2, place[..., None])[..., 0], least.isfinite()


def _windows(side: int, cells: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Along one axis, (cells, window): the pixels, and their squared distance from the centre."""
    span = max(1, side / cells)
    centres = (pixel_centres(cells, device) * side)[:, None]
    pixels = (centres - span / 2).round().long() + torch.arange(math.ceil(span), device=device)
    inside = pixels.clamp(0, side - 1)
    return inside, torch.where(pixels == inside, (pixels + 0.5 - centres).square(), torch.inf)


def pick(points: Tensor, index: Tensor) -> Tensor:
    """(B, H, W, C) at flat indices (B, n), as (B, n, C)."""
    return points.flatten(1, 2).gather(1, index[..., None].expand(-1, -1, points.shape[3]))


def shrink_depth(depth: np.ndarray, valid: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`nearest_valid` for one array; 0 in a cell with nothing valid."""
    cpu = torch.device("cpu")
    rows, dy = (part.numpy() for part in _windows(depth.shape[0], size[0], cpu))
    columns, dx = (part.numpy() for part in _windows(depth.shape[1], size[1], cpu))
    shrunk = np.zeros(size, depth.dtype)
    least = np.full(size, np.inf, np.float32)
    # One place in the window at a time, for all cells: far faster than a minimum over each window.
    for i in range(rows.shape[1]):
        depth_rows = depth[rows[:, i]]
        valid_rows = valid[rows[:, i]]
        for j in range(columns.shape[1]):
            distance = dy[:, i, None] + dx[:, j]
            nearer = valid_rows.take(columns[:, j], axis=1) & (distance < least)
            cv2.copyTo(distance, nearer.view(np.uint8), least)
            cv2.copyTo(depth_rows.take(columns[:, j], axis=1), nearer.view(np.uint8), shrunk)
    return shrunk


def field_of_view(focal: float) -> float:
    """Radians, from a normalised focal length."""
    return 2 * math.atan(0.5 / focal)

"""Normals and edges of one depth map, in NumPy. K is normalised."""

import math

import cv2
import numpy as np

GRAZING = math.cos(math.radians(88))  # a steeper triangle spans a gap, not a surface


def rays(K: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """x (W,) and y (H, 1) of each pixel's point at z = 1."""
    v, u = ((np.arange(side) + 0.5) / side for side in size)
    x, y = (u - K[0, 2]) / K[0, 0], (v[:, None] - K[1, 2]) / K[1, 1]
    return x.astype(np.float32), y.astype(np.float32)


def depth_normals(depth: np.ndarray, K: np.ndarray) -> np.ndarray:
    """(H, W, 3), facing the camera: the mean over a pixel's four triangles.

    NaN with none, and as in the authors' code beside any pixel that has no depth.
    """
    x, y = rays(K, depth.shape)
    z = np.where((depth > 0) & np.isfinite(depth), depth, np.float32(np.nan))
    padded = np.pad(z, 1, constant_values=np.nan)
    # On a plane 1/z is linear in x and y, and its coefficients are the normal.
    step_x, step_y = (np.float32(1 / (K[i, i] * depth.shape[1 - i])) for i in (0, 1))
    along_x = (z / padded[1:-1, 2:] - 1) / step_x, (1 - z / padded[1:-1, :-2]) / step_x
    along_y = (z / padded[2:, 1:-1] - 1) / step_y, (1 - z / padded[:-2, 1:-1]) / step_y
    longest = 1 / (GRAZING * np.sqrt(x**2 + y**2 + 1))
    total = np.zeros((3, *depth.shape), np.float32)
    for a in along_x:
        for b in along_y:
            normal = np.stack([a, b, 1 - a * x - b * y])  # its product with the ray is 1
            length = np.sqrt(np.einsum("chw,chw->hw", normal, normal))
            np.subtract(total, normal / length, out=total, where=length < longest)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    total[:, cv2.dilate(np.isnan(z).view(np.uint8), cross) > 0] = 0
    with np.errstate(invalid="ignore"):
        return cv2.merge(list(total / np.sqrt(np.einsum("chw,chw->hw", total, total))))


def depth_edges(inverse: np.ndarray) -> np.ndarray:
    """(H, W), bool, from 1/z with 0 for unknown: where it bends both ways within 5×5 pixels."""
    known, window = inverse > 0, np.ones((5, 5), np.uint8)
    sums, counts = (
        cv2.blur(x, (5, 5), borderType=cv2.BORDER_REPLICATE)
        for x in (inverse, known.astype(np.float32))
    )
    bend = 1 - np.divide(sums, counts * inverse, out=np.ones_like(inverse), where=known)
    return (cv2.dilate(bend, window) > 0.01) & (cv2.erode(bend, window) < -0.01)


def depth_jumps(depth: np.ndarray, tolerance: float) -> np.ndarray:
    """(H, W), bool: where the depths within 3×3 pixels differ by more than this share."""
    window = np.ones((3, 3), np.uint8)
    depth = np.nan_to_num(depth, posinf=1e30)
    return cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, window) > tolerance * depth

"""Where the local loss puts its patches: more often where few points have neighbours in space.

A pixel's chance is 1 over the number of 64 random pixels round it that lie in its ball. Counting
those for every pixel is slow. Here candidates are drawn evenly and kept with that chance; most
are refused after a few of their 64 tests. It depends on the label alone, so the loader does it.
"""

import numpy as np

from methods.moge.aligned_losses import patch_radius

TEST_ROUNDS = (4, 4, 8, 16, 32)


def draw_centres(
    depth: np.ndarray, K: np.ndarray, level: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Flat pixel indices (count,). depth: (H, W), 0 or inf where not valid. K is normalised."""
    height, width = depth.shape
    valid = (depth > 0) & np.isfinite(depth)
    if not (pixels := np.flatnonzero(valid)).size:
        return np.zeros(count, np.int64)
    radius = patch_radius(level, depth.shape)
    stride, side = width + 2 * radius, 2 * radius + 1
    z = np.pad(np.where(valid, depth, np.nan), radius, constant_values=np.nan)
    u = (np.arange(-radius, width + radius) + 0.5) / width
    v = (np.arange(-radius, height + radius)[:, None] + 0.5) / height
    rays = (
        ((u - K[0, 2]) / K[0, 0]).astype(np.float32),
        ((v - K[1, 2]) / K[1, 1]).astype(np.float32),
    )
    axes = [(z * rays[0]).ravel(), (z * rays[1]).ravel(), z.ravel()]
    offsets = (np.arange(-radius, radius + 1)[:, None] * stride + np.arange(side) - radius).ravel()
    ball = np.float32(np.hypot(1 / K[0, 0], 1 / K[1, 1]) / (2 * level))  # its radius over z

    kept: list[np.ndarray] = []
    while (missing := count - sum(map(len, kept))) > 0:
        candidates = rng.choice(pixels, min(16_384, 48 * missing))
        allowed = 1 / (1 - rng.random(len(candidates)))  # kept with at most this many neighbours
        for tests in TEST_ROUNDS:
            here = (candidates // width + radius) * stride + candidates % width + radius
            there = here + rng.choice(offsets, (tests, len(here)))
            squared = sum((axis[there] - axis[here]) ** 2 for axis in axes)
            allowed = allowed - (squared <= (ball * axes[2][here]) ** 2).sum(0)
            candidates, allowed = candidates[allowed >= 0], allowed[allowed >= 0]
        kept.append(candidates)
    return np.concatenate(kept)[:count]

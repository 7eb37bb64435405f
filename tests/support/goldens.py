"""Comparing with the authors' arrays."""

import numpy as np
import torch


def as_input(images):
    """uint8 (B, H, W, 3) to what a network takes."""
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def assert_close(found, expected, tolerance):
    """The largest difference, as a share of the largest expected value."""
    found = found.detach().numpy() if torch.is_tensor(found) else np.asarray(found)
    assert found.shape == np.shape(expected)
    error, size = np.abs(found.astype(np.float64) - expected).max(), np.abs(expected).max()
    assert error <= tolerance * size, f"off by {error:.3g}, of {size:.3g}"

"""PSNR and SSIM as the papers compute them, for each of (N, 3, H, W) images in [0, 1]."""

import torch
import torch.nn.functional as F
from torch import Tensor


def psnr(image: Tensor, target: Tensor) -> Tensor:
    error = (image.clamp(0, 1) - target).square().mean((1, 2, 3))
    return -10 * error.clamp(min=1e-10).log10()


def ssim(image: Tensor, target: Tensor) -> Tensor:
    """scikit-image's: an 11-tap Gaussian, sample variances, and no border."""
    x, y = image.double(), target.double()
    window = (torch.arange(-5, 6, device=x.device).double() ** 2 / -4.5).softmax(0)
    maps = torch.stack([x, y, x * x + y * y, x * y])
    blurred = F.conv2d(maps.flatten(0, 2)[:, None], window.view(1, 1, 1, 11))
    blurred = F.conv2d(blurred, window.view(1, 1, 11, 1))
    mean_x, mean_y, squares, product = blurred.view(4, len(x), -1)
    joint, apart, unbiased = mean_x * mean_y, mean_x**2 + mean_y**2, 121 / 120
    above = (2 * joint + 1e-4) * (2 * unbiased * (product - joint) + 9e-4)
    return (above / ((apart + 1e-4) * (unbiased * (squares - apart) + 9e-4))).mean(1)

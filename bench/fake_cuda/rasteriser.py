"""Stand-ins for the two rasterisers, whose work depends on where the Gaussians fall."""

from typing import Any

import torch
from torch import Tensor

from bench.fake_cuda.device import blank, blank_like


class _Rasterise(torch.autograd.Function):
    """An image of the given shape, which sends a gradient to each of the Gaussians' fields."""

    @staticmethod
    def forward(ctx: Any, shape: tuple[int, ...], *fields: Tensor) -> Tensor:
        ctx.save_for_backward(*fields)
        return blank(*shape)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *map(blank_like, ctx.saved_tensors)


def gsplat_rasterization(
    viewmats: Tensor, colors: Tensor, width: int, height: int, **others: Any
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """As gsplat.rasterization: the image and its alpha, with their channels last."""
    fields = [colors]
    for name in ("means", "quats", "scales", "covars", "opacities"):
        if others.get(name) is not None:
            fields.append(others[name])
    if any(field.dtype != torch.float32 for field in fields):
        raise TypeError("gsplat's kernels take only float32")
    pixels = (*viewmats.shape[:-2], height, width)
    image = _Rasterise.apply((*pixels, colors.shape[-1]), *fields)
    return image, blank(*pixels, 1), {}


def blend(splats: Any, values: Tensor, size: tuple[int, int]) -> Tensor:
    """As methods.mvsplat.blend.blend, so that the projection before it still runs."""
    return _Rasterise.apply((*values.shape[:3], *size), splats.shapes, values)

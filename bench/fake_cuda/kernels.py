"""The choice of kernel for attention and for grid_sample, which torch would ask a real card about.

The rules are those of ATen's sdp_utils_cpp.h, sdp_utils.cpp and GridSamplerUtils.h.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.fake_cuda.faults import Faults, Kind
from bench.fake_cuda.rules import GRID_LIMIT

HALF_TYPES = (torch.float16, torch.bfloat16)
HEAD_ALIGNMENT_BYTES = 16  # of the memory-efficient kernel
BIAS_ALIGNMENT = 8  # elements
FLASH_MOST_HEAD_WIDTH = 256
CUDNN_MOST_CHANNELS = 1024
BILINEAR = 0
ZEROS = 0


def attention(
    faults: Faults,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """F.scaled_dot_product_attention. The memory-efficient kernel stands for all the fused ones."""
    query = _autocast(query)
    key = _autocast(key)
    value = _autocast(value)
    bias = None if attn_mask is None else _as_bias(attn_mask, query)

    with torch.autocast("cuda", enabled=False):
        if reason := _why_not_fused(query, key, value, bias):
            faults.report(Kind.MATH_ATTENTION, reason)
            return torch.ops.aten._scaled_dot_product_attention_math(
                query, key, value, bias, dropout_p, is_causal, scale=scale
            )[0]

        batch, heads, queries, _ = query.shape
        # The memory-efficient kernel splits a large batch by itself, unless it has dropout.
        splits_batch = not _takes_flash(query, value, bias) and dropout_p == 0
        if heads > GRID_LIMIT or (batch > GRID_LIMIT and not splits_batch):
            faults.report(Kind.GRID_LIMIT, f"attention on {list(query.shape)}")

        needs_gradient = query.requires_grad or key.requires_grad or value.requires_grad
        if bias is not None:
            if torch.is_grad_enabled() and bias.requires_grad and not needs_gradient:
                # The forward kernel then keeps no log-sum-exp, which the backward kernel reads.
                faults.report(Kind.BIAS_ONLY_GRADIENT, f"a bias of {list(bias.shape)}")
            bias = _aligned(bias).expand(batch, heads, queries, key.shape[2])
        return torch.ops.aten._scaled_dot_product_efficient_attention(
            query, key, value, bias, True, dropout_p, is_causal, scale=scale
        )[0]


def _autocast(tensor: Tensor) -> Tensor:
    if torch.is_autocast_enabled("cuda") and tensor.dtype != torch.float64:
        return tensor.to(torch.get_autocast_dtype("cuda"))
    return tensor


def _as_bias(mask: Tensor, query: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return torch.where(mask, 0, query.new_full((), -torch.inf))
    return _autocast(mask)


def _why_not_fused(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> str | None:
    tensors = {"query": query, "key": key, "value": value}
    for name, tensor in tensors.items():
        if tensor.dim() != 4:
            return f"the {name} has {tensor.dim()} axes"
        if tensor.shape[:2] != query.shape[:2]:
            return f"the {name} is broadcast over batch or heads"
        if tensor.stride(-1) != 1:
            return f"the {name}'s last stride is {tensor.stride(-1)}"
    if bias is not None and bias.stride(-1) != 1:
        return f"the bias's last stride is {bias.stride(-1)}"
    if query.dtype == torch.float64:
        return "float64"
    if _takes_flash(query, value, bias):
        return None  # torch pads the heads for it
    for name, tensor in tensors.items():
        if tensor.shape[-1] * tensor.element_size() % HEAD_ALIGNMENT_BYTES:
            return f"the {name}'s head width of {tensor.shape[-1]} is not aligned"
    return None


def _takes_flash(query: Tensor, value: Tensor, bias: Tensor | None) -> bool:
    if bias is not None or query.dtype not in HALF_TYPES:
        return False
    return query.shape[-1] == value.shape[-1] <= FLASH_MOST_HEAD_WIDTH


def _aligned(bias: Tensor) -> Tensor:
    """Torch copies a bias whose rows are not aligned into a wider tensor."""
    if all(stride % BIAS_ALIGNMENT == 0 for stride in bias.stride()[:-1]):
        return bias
    keys = bias.shape[-1]
    padding = BIAS_ALIGNMENT - keys % BIAS_ALIGNMENT
    return F.pad(bias, (0, padding))[..., :keys]


def grid_sampler(
    faults: Faults, image: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool
) -> Tensor:
    """torch.grid_sampler, under F.grid_sample. Torch's own kernel stands for cuDNN's too."""
    if torch.is_autocast_enabled("cuda"):
        widest = torch.promote_types(image.dtype, grid.dtype)
        image = image.to(widest)
        grid = grid.to(widest)
    if image.dtype != grid.dtype:
        raise RuntimeError(f"grid_sample got an input of {image.dtype} and a grid of {grid.dtype}")
    if image.dim() == 5:
        return torch.grid_sampler_3d(image, grid, mode, padding, align_corners)

    batch, channels = image.shape[:2]
    cudnn_can = mode == BILINEAR and padding == ZEROS and align_corners
    takes_cudnn = torch.backends.cudnn.enabled and cudnn_can and channels <= CUDNN_MOST_CHANNELS
    if takes_cudnn and batch > GRID_LIMIT:
        faults.report(Kind.GRID_LIMIT, f"cuDNN's grid_sample on {list(image.shape)}")
    return torch.grid_sampler_2d(image, grid, mode, padding, align_corners)

"""Scaled dot-product attention, called so that CUDA takes a fused kernel, and a fast one."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# The output's gradient is scaled to this peak in float16. A value's gradient sums it over up to
# some thousand queries, and must stay below 65,504.
GRADIENT_PEAK = 8.0


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None
) -> Tensor:
    """query: (B, heads, N, D). key, value: (B, heads, M, D). bias: (1 or B, heads, N, M).

    The last axis of each must be contiguous, or CUDA falls back to unfused float32 attention.
    """
    if bias is not None and bias.requires_grad and not query.requires_grad:
        # CUDA's kernel keeps its log-sum-exp only if query, key or value needs a gradient, yet
        # reads it for the bias's too. The sum of nothing ties the query to the bias.
        query = query + bias[..., :0].sum().to(query.dtype)
    if not _trains_in_tf32(query):
        return F.scaled_dot_product_attention(query, key, value, bias)

    # No fused kernel has TF32. Float16 has the same 10-bit mantissa, and lacks only the range.
    if bias is not None and bias.requires_grad:
        link, query, key, value, bias = _ToFloat16.apply(query, key, value, bias)
    else:
        link, query, key, value = _ToFloat16.apply(query, key, value)
        bias = None if bias is None else bias.half()  # a mask must not come to need a gradient
    return _ToFloat32.apply(link, F.scaled_dot_product_attention(query, key, value, bias))


@torch.compiler.assume_constant_result  # a graph is traced anew when the setting changes
def _tf32_allowed() -> bool:
    return torch.backends.cuda.matmul.allow_tf32


def _trains_in_tf32(query: Tensor) -> bool:
    if not query.is_cuda or query.dtype != torch.float32 or torch.is_autocast_enabled("cuda"):
        return False
    return _tf32_allowed()


class _ToFloat16(torch.autograd.Function):
    """Its first result is a link, as whose gradient `_ToFloat32` sends back the scale it chose."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        link = tensors[0].new_zeros(1)
        return link, *(tensor.half() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        scale, *scaled = grads
        return tuple(grad / scale for grad in scaled)  # float32, as the scale is


class _ToFloat32(torch.autograd.Function):
    """Scales the gradient into float16's range, as a GradScaler would, but for this call alone."""

    @staticmethod
    def forward(ctx: Any, link: Tensor, tensor: Tensor) -> Tensor:
        return tensor.float()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        peak = torch.linalg.vector_norm(grads[0], torch.inf).view(1)
        scale = GRADIENT_PEAK / peak.clamp(min=1e-30)
        return scale, (grads[0] * scale).half()

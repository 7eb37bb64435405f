"""BatchNorm that is right across processes, on CUDA and on the CPU."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on every rank's input, so the gradient is summed as well."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    backward = forward


class CpuSyncBatchNorm(_BatchNorm):
    """Statistics over all ranks' batches. The stock layer, and any subclass, refuses the CPU."""

    def _check_input_dim(self, input: Tensor) -> None:
        """Any (B, C, ...) will do."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        x = input.to(torch.promote_types(input.dtype, torch.float32))
        axes = [0, *range(2, x.dim())]
        # Float64 sums: in float32, E[x²] - E[x]² cancels badly when the mean is large.
        var, mean = (moment.double() for moment in torch.var_mean(x, axes, correction=0))
        local = torch.stack([mean, var + mean**2, torch.ones_like(mean)]) * x[:, 0].numel()
        total, squares, count = _SumOverRanks.apply(local)
        mean, var = total / count, (squares / count - (total / count) ** 2).clamp(min=0)
        if self.running_mean is not None and self.running_var is not None:
            seen = self.get_buffer("num_batches_tracked").add_(1)
            weight = 1 / int(seen) if self.momentum is None else self.momentum
            unbiased = var.detach() * count.detach() / (count.detach() - 1).clamp(min=1)
            self.running_mean.lerp_(mean.detach().to(self.running_mean), weight)
            self.running_var.lerp_(unbiased.to(self.running_var), weight)
        shape = (-1,) + (1,) * (x.dim() - 2)
        x = (x - mean.to(x.dtype).view(shape)) * (var + self.eps).rsqrt().to(x.dtype).view(shape)
        x = x * self.weight.view(shape) + self.bias.view(shape) if self.affine else x
        return x.to(input.dtype)


def synchronize_batchnorm(model: nn.Module, device: torch.device) -> None:
    """Change plain BatchNorm layers in place. Subclasses stay: they have a forward of their own."""
    for layer in model.modules():
        if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            layer.__class__ = nn.SyncBatchNorm if device.type == "cuda" else CpuSyncBatchNorm
            vars(layer)["process_group"] = None  # all that the stock layer adds


def running_statistics(model: nn.Module) -> list[Tensor]:
    """The buffers of every BatchNorm layer."""
    layers = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    return [buffer for layer in layers for buffer in layer.buffers()]

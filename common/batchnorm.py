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

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return _SumOverRanks.forward(ctx, grads[0])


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
        mean = total / count
        var = (squares / count - mean**2).clamp(min=0)
        self._track(mean.detach(), (var * count / (count - 1).clamp(min=1)).detach())

        shape = (-1,) + (1,) * (x.dim() - 2)
        x = (x - mean.to(x.dtype).view(shape)) * (var + self.eps).rsqrt().to(x.dtype).view(shape)
        if self.affine:
            x = x * self.weight.view(shape) + self.bias.view(shape)
        return x.to(input.dtype)

    def _track(self, mean: Tensor, var: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        assert self.num_batches_tracked is not None
        self.num_batches_tracked += 1
        weight = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.to(self.running_mean), weight)
        self.running_var.lerp_(var.to(self.running_var), weight)


def synchronize_batchnorm(model: nn.Module, device: torch.device) -> None:
    """Swap plain BatchNorm layers in place. Subclasses stay: they have a forward of their own."""
    for name, old in model.named_children():
        if type(old) not in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            synchronize_batchnorm(old, device)
            continue
        assert isinstance(old, _BatchNorm)
        kind = nn.SyncBatchNorm if device.type == "cuda" else CpuSyncBatchNorm
        new = kind(old.num_features, old.eps, old.momentum, old.affine, old.track_running_stats)
        for key in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(new, key, getattr(old, key))  # the same tensors: the optimiser may hold them
        setattr(model, name, new.train(old.training))

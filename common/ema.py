"""An exponential moving average of the weights."""

import copy
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class EMA(Generic[M]):
    """Hand `self.model` to `Checkpoints` as `ema`. A decay of 0 keeps no copy."""

    def __init__(self, model: M, decay: float) -> None:
        self.source, self.decay = model, decay
        self.model = copy.deepcopy(model) if decay else model

    @torch.no_grad()
    def update(self, grad_norm: Tensor) -> None:
        """After the optimiser's step. A skipped step changes nothing, and the host never waits."""
        if not self.decay:
            return
        share = grad_norm.isfinite() * (1 - self.decay)
        for mean, now in zip(self.model.parameters(), self.source.parameters(), strict=True):
            mean.lerp_(now, share)
        for kept, buffer in zip(self.model.buffers(), self.source.buffers(), strict=True):
            kept.copy_(buffer)

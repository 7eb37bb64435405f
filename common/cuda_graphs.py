"""Training under CUDA graphs, where each replay overwrites the last one's outputs and gradients."""

from typing import Any

import torch
from torch import nn

CUDA_GRAPH_MODES = ("reduce-overhead", "max-autotune")  # of torch.compile


def keep_gradients_across_replays(net: nn.Module) -> None:
    """A step's first backward pass leaves `.grad` in the graph's own memory. If the gradients are
    still there at the next forward pass, they are being accumulated, and are copied out first."""
    parameters = list(net.parameters())

    def copy_gradients(*_: Any) -> None:
        owners = [parameter for parameter in parameters if parameter.grad is not None]
        if not owners:
            return
        gradients: list[Any] = [parameter.grad for parameter in owners]
        copies = torch._foreach_mul(gradients, 1)  # clones them all in a few launches
        for parameter, copy in zip(owners, copies, strict=True):
            parameter.grad = copy

    net.register_forward_pre_hook(copy_gradients)

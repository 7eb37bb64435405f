"""Padding that repeats a map's edges, in a form that also compiles."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def repeat_edges(x: Tensor) -> Tensor:
    """(B, C, H, W) to (B, C, H + 2, W + 2)."""
    if torch.compiler.is_exporting() or not torch.compiler.is_compiling():
        return F.pad(x, (1, 1, 1, 1), mode="replicate")
    # Inductor mistakes the strides of that pad's gradient on a channels-last map, and stops.
    x = torch.cat([x[..., :1], x, x[..., -1:]], dim=3)
    return torch.cat([x[:, :, :1], x, x[:, :, -1:]], dim=2)


class ReplicateConv3x3(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, padding_mode="replicate")

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(repeat_edges(input), self.weight, self.bias)

"""The sequence loss."""

from collections.abc import Sequence

import torch
from torch import Tensor


def sequence_loss(
    flows: Sequence[Tensor], disparity: Tensor, valid: Tensor, gamma: float = 0.8
) -> Tensor:
    """L1 to (disparity, 0) over all refinements, each earlier one weighted by a further `gamma`.

    flows: (B, 2, H, W) each. disparity: (B, 1, H, W), pixels. valid: the same, weights in [0, 1].
    The mean is over all pixels, labelled or not, as the authors': sparse labels give a smaller
    loss, no labels give 0, and it averages exactly over ranks and accumulated batches.
    """
    disparity = torch.where(valid > 0, disparity, 0)  # inf times a zero weight would be NaN
    target = torch.cat([disparity, torch.zeros_like(disparity)], dim=1)
    errors = (valid * (torch.stack(list(flows)).float() - target).abs()).mean((1, 2, 3, 4))
    return (errors * gamma ** torch.arange(len(flows) - 1, -1, -1, device=errors.device)).sum()

"""Rank 0's tensors to the other ranks, one at a time. Pickling a state would triple it on each."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor

from common.processes import Processes


@torch.no_grad()
def copy_from_main(tensors: Iterable[Tensor], processes: Processes) -> None:
    """Overwrite each rank's tensors with rank 0's. All ranks must give the same shapes."""
    if processes.count == 1:
        return
    for tensor in tensors:
        group = processes.host_group if tensor.device.type == "cpu" else None
        message = tensor.contiguous()
        dist.broadcast(message, src=0, group=group)
        if message is not tensor:
            tensor.copy_(message)

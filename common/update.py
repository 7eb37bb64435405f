"""Chores around the weight update: freezing, DDP, accumulation, non-finite steps and EMA."""

import copy
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel as DDP

from common.batchnorm import running_statistics, synchronize_batchnorm
from common.cuda_graphs import keep_gradients_across_replays
from common.errors import UserError
from common.run import Run
from common.typed import nearest


def distribute(model: nn.Module, run: Run) -> nn.Module:
    """Freeze, synchronise BatchNorm, wrap and compile. Train the result; validate `model`."""
    freeze(model, run.cfg.freeze)
    net: Any = model
    if run.processes.count > 1:
        if run.cfg.sync_batchnorm:
            synchronize_batchnorm(model)
        # No buffers are sent in a forward pass: a save evens them. The option's name is changing.
        renamed = "forward_sync_buffers" in inspect.signature(DDP).parameters
        options: Any = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        net = DDP(model, gradient_as_bucket_view=True, **options)
        warnings.filterwarnings("ignore", "Grad strides do not match")  # on the axes of size 1
        if run.device.type == "cpu" and run.processes.count > 2:
            net.register_comm_hook(None, _average_each_tensor)
    if run.cfg.compile is True:
        net = torch.compile(net)
    elif run.cfg.compile:
        net = torch.compile(net, mode=run.cfg.compile)
    if run.cuda_graphs:
        keep_gradients_across_replays(net)
    return net


def _average_each_tensor(_: Any, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """Keeps a resume exact. DDP regroups its buckets after its first step, and from three ranks
    up an element's place in its bucket decides the order of the additions."""
    bucket.buffer().div_(dist.get_world_size())
    sums = [dist.all_reduce(part, async_op=True).get_future() for part in bucket.gradients()]
    torch.futures.wait_all(sums)
    return sums[-1].then(lambda _: bucket.buffer())


def freeze(model: nn.Module, names: list[str]) -> None:
    """No gradients for these modules, and no new BatchNorm statistics."""
    modules, children = dict(model.named_modules()), dict(model.named_children())
    for name in names:
        if name not in modules:
            hint = nearest(name, modules) or f"; the top-level ones are {', '.join(children)}"
            raise UserError(f"freeze: the model has no module '{name}'{hint}")
        for layer in modules[name].requires_grad_(False).modules():
            if isinstance(layer, _BatchNorm):
                layer.eval()
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UserError("freeze leaves nothing to train")


def sync_gradients(net: nn.Module, enabled: bool) -> Any:
    """Around forward and backward. Only a step's last pass needs to exchange gradients."""
    return nullcontext() if enabled else getattr(net, "no_sync", nullcontext)()


def set_lr(optimizer: torch.optim.Optimizer, lr: float, beta1: float | None = None) -> None:
    """Each group gets `lr` times its own `lr_scale`, if it has one."""
    for group in optimizer.param_groups:
        group["lr"] = lr * group.get("lr_scale", 1.0)
        if beta1 is not None:
            group["betas"] = (beta1, group["betas"][1])


class StepGuard:
    """Undoes a step whose gradient is not finite, on the device, so the host never waits."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        if not all(group.get("fused") for group in optimizer.param_groups):
            raise ValueError("only an optimiser with fused=True can skip a step on the device")
        self.optimizer = optimizer
        self.statistics = [_Backup(group) for group in _by_dtype(running_statistics(model))]

    @contextmanager
    def skip_unless_finite(self, grad_norm: Tensor) -> Iterator[None]:
        bad = ~grad_norm.isfinite()  # DDP spreads one rank's NaN, so all get the same verdict
        vars(self.optimizer)["found_inf"] = bad.float()  # the flag that GradScaler uses too
        yield
        vars(self.optimizer).pop("found_inf", None)
        for backup in self.statistics:  # the forward pass has already spoilt these
            backup.restore_or_renew(bad)


class _Backup:
    """The last good values of many small tensors, in one tensor: a few launches cover them all."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors
        self.last_good = self._joined()
        pieces = self.last_good.split([tensor.numel() for tensor in tensors])
        self.pieces = [piece.view_as(tensor) for piece, tensor in zip(pieces, tensors, strict=True)]

    def restore_or_renew(self, bad: Tensor) -> None:
        torch.where(bad, self.last_good, self._joined(), out=self.last_good)
        torch._foreach_copy_(self.tensors, self.pieces)

    def _joined(self) -> Tensor:
        return torch.cat([tensor.flatten() for tensor in self.tensors])


def _by_dtype(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """Given mixed types, a `_foreach` function launches a kernel for each tensor."""
    groups: dict[torch.dtype, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault(tensor.dtype, []).append(tensor)
    return list(groups.values())


class EMA:
    """A moving average of the weights. Give `self.model` to `Checkpoints` as `ema`."""

    def __init__(self, model: Any, decay: float) -> None:
        self.source, self.decay, self.model = model, decay, copy.deepcopy(model) if decay else model

    @torch.no_grad()
    def update(self, grad_norm: Tensor) -> None:
        """After the optimiser's step. A skipped step changes nothing, and the host never waits."""
        if self.model is self.source:  # a decay of 0 keeps no copy
            return
        share = grad_norm.isfinite() * (1 - self.decay)
        move_towards = _lerp_each if share.device.type == "cpu" else _lerp_in_few_launches
        move_towards(list(self.model.parameters()), list(self.source.parameters()), share)
        copies = _by_dtype(self.model.buffers())
        originals = _by_dtype(self.source.buffers())
        for kept, current in zip(copies, originals, strict=True):
            torch._foreach_copy_(kept, current)


def _lerp_each(means: list[Tensor], targets: list[Tensor], share: Tensor) -> None:
    """One pass over memory, but on a GPU a launch for each tensor."""
    torch._foreach_lerp_(means, targets, [share] * len(means))


def _lerp_in_few_launches(means: list[Tensor], targets: list[Tensor], share: Tensor) -> None:
    """`_foreach_mul_` has a fused kernel for a factor on the device. `_foreach_lerp_` has none."""
    moves = torch._foreach_sub(targets, means)
    torch._foreach_mul_(moves, share)
    torch._foreach_add_(means, moves)

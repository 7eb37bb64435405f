"""Chores around the weight update: freezing, DDP, accumulation, non-finite steps and EMA."""

import copy
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel as DDP

from common.batchnorm import synchronize_batchnorm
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
        norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
        self.statistics = [(now, now.clone()) for layer in norms for now in layer.buffers()]

    @contextmanager
    def skip_unless_finite(self, grad_norm: Tensor) -> Iterator[None]:
        bad = ~grad_norm.isfinite()  # DDP spreads one rank's NaN, so all get the same verdict
        vars(self.optimizer)["found_inf"] = bad.float()  # the flag that GradScaler uses too
        yield
        vars(self.optimizer).pop("found_inf", None)
        for now, last_good in self.statistics:  # the forward pass has already spoilt these
            torch.where(bad, last_good, now, out=now)
            last_good.copy_(now)


class EMA:
    """A moving average of the weights. Give `self.model` to `Checkpoints` as `ema`."""

    def __init__(self, model: Any, decay: float) -> None:
        self.source, self.decay, self.model = model, decay, copy.deepcopy(model) if decay else model

    @torch.no_grad()
    def update(self, grad_norm: Tensor) -> None:
        """After the optimiser's step. A skipped step changes nothing, and the host never waits."""
        if self.model is not self.source:  # a decay of 0 keeps no copy
            means, share = [*self.model.parameters()], grad_norm.isfinite() * (1 - self.decay)
            torch._foreach_lerp_(means, [*self.source.parameters()], [share] * len(means))
            for kept, buffer in zip(self.model.buffers(), self.source.buffers(), strict=True):
                kept.copy_(buffer)

"""The estimate for the authors' code as it ships, through the benchmark's `Authors` classes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from bench.fake_cuda.backward import run_backward
from bench.fake_cuda.device import CUDA, blank_like, fake_cuda, hide_gpus, move_to_fake_cuda
from bench.fake_cuda.passes import PASSES, gaussians_loss, sum_of_means
from bench.fake_cuda.recipes import autocast, load_recipe
from bench.fake_cuda.roofline import Roofline
from bench.probes import Figures
from bench.workers import Job


class _PassDone(Exception):
    """Leaves the authors' step before its optimiser."""


def estimate_authors(job: Job) -> Figures:
    """It needs a fresh process: their modules stay imported, and the working folder changes."""
    hide_gpus()
    _, cfg = load_recipe(job.words)
    trainer, model = _build_on_the_cpu(job, cfg)
    _match_our_scope(job.method, model)

    roofline = Roofline(matmul_tf32=cfg.tf32)
    with fake_cuda(roofline.add), mock.patch.object(Tensor, "backward", _finish_pass):
        move_to_fake_cuda(model.train())
        for name, value in vars(trainer).items():  # the batch, as `build` has prepared it
            if isinstance(value, Tensor | dict):
                setattr(trainer, name, tree_map_only(Tensor, blank_like, value))
        # TorchScript's fuser would ask the driver to compile a kernel.
        with torch.jit.optimized_execution(False), suppress(_PassDone):
            trainer.step(autocast(cfg), checking=False)
    return roofline.figures(cfg.batch_size)


def _build_on_the_cpu(job: Job, cfg: Any) -> tuple[Any, nn.Module]:
    """Their constructors read values, so neither meta nor fake tensors will do."""
    one_pass = PASSES[job.method](cfg)
    with fake_cuda():
        blanks = one_pass.batch()
    batch = {name: torch.ones(x.shape, dtype=x.dtype) for name, x in blanks.items()}

    job = job._replace(device=CUDA)
    if job.method == "moge":
        job = job._replace(variant=f"v{cfg.version}")
    trainer = job.module.Authors(job, cfg)
    with mock.patch.object(nn.Module, "to", lambda module, *_, **__: module):
        model = trainer.build(batch)
    return trainer, model


def _match_our_scope(method: str, model: nn.Module) -> None:
    if method == "moge":
        _finish_after(model, lambda output: sum_of_means(output.values()))
    if method == "mvsplat":
        _finish_after(model.get_submodule("encoder"), gaussians_loss)


def _finish_after(network: nn.Module, loss: Callable[[Any], Tensor]) -> None:
    network.register_forward_hook(lambda _, __, output: _finish_pass(loss(output)))


def _finish_pass(loss: Tensor) -> NoReturn:
    with torch.autocast("cuda", enabled=False):
        run_backward(loss)
    raise _PassDone

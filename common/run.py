"""One training run: its processes, precision, and the arithmetic of batches and steps."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from pathlib import Path

import torch

from common.errors import UserError
from common.processes import Interrupted, Processes, join_processes
from common.settings import RunConfig

logger = logging.getLogger("worklog")
LOG_FORMAT = logging.Formatter("%(asctime)s %(message)s", "%Y/%m/%d %H:%M:%S")


@dataclass
class Run:
    cfg: RunConfig
    processes: Processes
    accumulation: int  # forward passes per process and step
    dtype: torch.dtype  # what autocast computes in
    epoch_steps: int = 0  # known after `plan`
    samples_seen: int = 0  # over all ranks: where the batch stream stands
    cleanup: ExitStack = field(default_factory=ExitStack)

    @property
    def device(self) -> torch.device:
        return self.processes.device

    @property
    def folder(self) -> Path:
        return Path(self.cfg.log_dir).expanduser()

    @property
    def total_batch(self) -> int:
        return self.cfg.batch_size * self.processes.count * self.accumulation

    @property
    def steps(self) -> int:
        """The length of the whole schedule."""
        return self.cfg.n_total_epoch * self.epoch_steps

    @property
    def last_step(self) -> int:
        return min(self.steps, self.cfg.stop_after_steps or self.steps)

    def plan(self, samples: int) -> None:
        """Fix the epoch's length, which may be one pass over the training samples."""
        self.epoch_steps = self.cfg.minibatch_per_epoch or math.ceil(samples / self.total_batch)

    def autocast(self) -> torch.autocast:
        half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if half else None, enabled=half)

    def validation_due(self, step: int) -> bool:
        period = self.cfg.validate_every * self.epoch_steps
        crossed = int(step / period + 1e-9) > int((step - 1) / period + 1e-9)
        return crossed or step in (0, self.steps)

    def stop_requested(self) -> bool:
        return self.processes.stop_requested()


@contextmanager
def start(cfg: RunConfig) -> Iterator[Run]:
    """Join the other processes and seed torch. On the way out, finish every pending write."""
    level = logging.getLevelName(cfg.log_level.removeprefix("logging.").upper())
    if not isinstance(level, int):
        raise UserError(f"log_level must be DEBUG, INFO, WARNING or ERROR, not {cfg.log_level!r}")
    processes = join_processes(cfg.device)
    run = Run(cfg, processes, _accumulation(cfg, processes.count), _dtype(cfg, processes.device))

    console = logging.StreamHandler(sys.stdout)
    console.setFormatter(LOG_FORMAT)
    # Until all checks have passed no file is touched; `Worklog.open` then writes what is kept.
    logger.handlers, logger.propagate = [console, BufferingHandler(10_000)], False
    logger.setLevel(level if processes.is_main else logging.ERROR)
    torch.manual_seed(cfg.seed)
    torch.backends.cudnn.benchmark = True  # a script whose sizes vary turns this off

    with run.cleanup:
        try:
            yield run
        except Interrupted:
            logger.info("Stopped during validation. The same command resumes the run.")
    processes.any(False)  # no rank leaves while rank 0 may still be writing
    processes.close()


def _accumulation(cfg: RunConfig, processes: int) -> int:
    at_once = cfg.batch_size * processes
    total = cfg.total_batch_size or at_once
    if total % at_once:
        below = total // at_once * at_once
        remedy = f"total_batch_size={' or '.join(str(n) for n in (below, below + at_once) if n)}"
        if sizes := [str(n) for n in range(1, total + 1) if total % (n * processes) == 0]:
            remedy += f", or batch_size={' or '.join(sizes)}"
        raise UserError(
            f"total_batch_size {total} is not a multiple of batch_size {cfg.batch_size} × "
            f"{processes} process(es); use {remedy}"
        )
    return total // at_once


def _dtype(cfg: RunConfig, device: torch.device) -> torch.dtype:
    if not cfg.mixed_precision:
        return torch.float32
    if cfg.mixed_precision is True and device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.float16 if cfg.mixed_precision == "fp16" else torch.bfloat16

"""One training run: its processes, precision, and the arithmetic of batches and steps."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path

import torch

from common.errors import UserError
from common.processes import Interrupted, Processes, join_processes
from common.settings import RunConfig

logger = logging.getLogger("worklog")
LOG_FORMAT = logging.Formatter("%(asctime)s %(message)s", "%Y/%m/%d %H:%M:%S")


class Run:
    def __init__(self, cfg: RunConfig, processes: Processes) -> None:
        self.cfg, self.processes, self.device = cfg, processes, processes.device
        self.folder = Path(cfg.log_dir).expanduser()
        self.dtype = _dtype(cfg, self.device)  # what autocast computes in
        self.accumulation = _accumulation(cfg, processes.count)  # passes per process and step
        self.total_batch = cfg.batch_size * processes.count * self.accumulation
        self.samples_seen = 0  # over all ranks: where the batch stream stands
        self.stop_requested = processes.stop_requested
        self.cleanup = ExitStack()

    def plan(self, samples: int) -> None:
        """Fix the run's length. An epoch may be one pass over this many training samples."""
        cfg = self.cfg
        self.epoch_steps = cfg.minibatch_per_epoch or math.ceil(samples / self.total_batch)
        self.steps = cfg.n_total_epoch * self.epoch_steps  # the whole schedule
        self.last_step = min(self.steps, cfg.stop_after_steps or self.steps)

    def autocast(self) -> torch.autocast:
        half = None if self.dtype == torch.float32 else self.dtype
        return torch.autocast(self.device.type, half, enabled=bool(half))

    def validation_due(self, step: int) -> bool:
        period = self.cfg.validate_every * self.epoch_steps
        crossed = int(step / period + 1e-9) > int((step - 1) / period + 1e-9)
        return crossed or step in (0, self.steps)


@contextmanager
def start(cfg: RunConfig) -> Iterator[Run]:
    """Join the other processes and seed torch. On the way out, finish every pending write."""
    level = logging.getLevelName(cfg.log_level.removeprefix("logging.").upper())
    if not isinstance(level, int):
        raise UserError(f"log_level must be DEBUG, INFO, WARNING or ERROR, not {cfg.log_level!r}")
    processes = join_processes(cfg.device)
    run = Run(cfg, processes)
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

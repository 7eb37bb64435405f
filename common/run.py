"""One training run: its settings, processes, precision, and the arithmetic of batches and steps."""

import fcntl
import logging
import math
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Literal

import torch

from common.cuda_graphs import CUDA_GRAPH_MODES
from common.errors import UserError, printable
from common.processes import TIMEOUT_MINUTES, Interrupted, Processes, join_processes
from common.schedule import Schedule
from common.typed import Count, Index, Positive, Share, Timeout
from common.workers import choose_workers

logger = logging.getLogger("worklog")
LOG_FORMAT = logging.Formatter("%(asctime)s %(message)s", "%Y/%m/%d %H:%M:%S")
logger.addFilter(lambda line: vars(line).update(msg=printable(line.getMessage()), args=()) or True)

CompileMode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
# These decide which collectives a rank takes part in, or what it sends. Paths may differ by node.
KEYS_THAT_RANKS_SHARE = (
    "seed",
    "log_every",
    "n_total_epoch",
    "minibatch_per_epoch",
    "batch_size",
    "total_batch_size",
    "base_lr",
    "schedule",
    "mixed_precision",
    "compile",
    "checkpoint_activations",
    "sync_batchnorm",
    "freeze",
    "validate_every",
    "early_stop",
    "stop_after_steps",
)


@dataclass
class RunConfig:
    """The keys that mean the same in every script. A field's comment is its line in `--help`."""

    log_dir: str = "train_log"  # the run folder; a run that is already there is resumed
    seed: Index = 0  # fixes the first weights, the order of samples and their augmentation
    log_level: str = "INFO"  # DEBUG, INFO, WARNING or ERROR; a leading "logging." is accepted
    log_every: Count = 10  # steps between log lines
    profile_steps: Index = 0  # write a trace of so many steps, after three, to log_dir/trace.json

    n_total_epoch: Count = 600  # raise it to extend a finished run
    minibatch_per_epoch: Count | None = 500  # optimiser steps; null: one pass over the data
    batch_size: Count = 2  # samples per process and forward pass
    total_batch_size: Count | None = None  # per step, by accumulation; null: no accumulation
    lower_batch_size: bool = False  # true: lower batch_size until it divides total_batch_size
    base_lr: Positive = 4e-4  # the peak learning rate
    schedule: Schedule = field(default_factory=Schedule)

    mixed_precision: bool | Literal["fp16", "bf16"] = False  # fp16, bf16; true: bf16 if native
    tf32: bool = True  # on a GPU, float32 products and convolutions use TensorFloat-32
    compile: bool | CompileMode = False  # torch.compile: true, or a mode such as reduce-overhead
    checkpoint_activations: bool = False  # recompute them in backward: less memory, more time
    sync_batchnorm: bool = True  # BatchNorm over all processes; false: over each one's own batch
    num_workers: Index | None = 4  # loader processes for each training process; null: by the cores
    max_unreadable: Share = 0.01  # of a source's samples, or three, may be replaced by others
    device: Literal["auto", "cpu", "cuda"] = "auto"  # auto: CUDA if there is a GPU, else cpu
    timeout_minutes: Timeout = TIMEOUT_MINUTES  # how long a process may wait for the others

    pretrained: str | None = None  # start at step 0 from a file, a run folder or a published name
    strict_load: bool = True  # false: load the tensors that fit, and report the rest
    freeze: list[str] = field(default_factory=list)  # names of modules to hold still
    loadmodel: str | None = None  # continue from a checkpoint's path, an epoch number or "latest"

    model_save_freq_epoch: Count = 1  # epochs between epoch-N.pth files
    keep_last: Index | None = 5  # how many epoch-N.pth files stay; null: all
    save_every_minutes: Positive | None = 30.0  # also write latest.pth this often within an epoch
    validate_every: Positive = 1.0  # epochs, fractions allowed; also at the first and last step
    early_stop: Count | None = None  # stop after this many validations without a better score
    stop_after_steps: Count | None = None  # stop and save at this step; the schedule is unchanged


class Run:
    def __init__(self, cfg: RunConfig, processes: Processes) -> None:
        self.cfg, self.processes, self.device = cfg, processes, processes.device
        self.folder = Path(cfg.log_dir).expanduser()
        self.dtype = _dtype(cfg, self.device)  # what autocast computes in
        self.batch_size = _batch_size(cfg, processes.count)  # per process and pass
        self.accumulation = _accumulation(cfg, self.batch_size, processes.count)  # passes per step
        self.total_batch = self.batch_size * processes.count * self.accumulation
        ranks_in_a_norm = processes.count if cfg.sync_batchnorm else 1
        self.batchnorm_batch = self.batch_size * ranks_in_a_norm  # samples normalised together
        self.num_workers = choose_workers(cfg.num_workers)
        self.cuda_graphs = cfg.compile in CUDA_GRAPH_MODES
        self.samples_seen = 0  # over all ranks: where the batch stream stands
        self.notes: list[Any] = []  # of this rank's batches, until the worklog takes them
        self.data_seconds = 0.0  # spent waiting for them, since the last log line
        self.failure: str | None = None  # why the run must stop, once it is saved
        self.stop_requested, self.cleanup = processes.stop_requested, ExitStack()

    def plan(self, samples: int) -> None:
        """Fix the run's length. An epoch may be one pass over this many training samples."""
        self.epoch_steps = self.cfg.minibatch_per_epoch or math.ceil(samples / self.total_batch)
        self.steps = self.cfg.n_total_epoch * self.epoch_steps  # the whole schedule
        self.last_step = min(self.steps, self.cfg.stop_after_steps or self.steps)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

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
    processes = join_processes(cfg.device, cfg.timeout_minutes)
    shared = {key: getattr(cfg, key) for key in KEYS_THAT_RANKS_SHARE}
    processes.require_same(shared, "give every node the same settings")
    run = Run(cfg, processes)
    if cfg.mixed_precision is True and processes.any(run.dtype == torch.float16):
        run.dtype = torch.float16  # one card lacks bf16, and all must scale their gradients alike
    console = logging.StreamHandler(sys.stdout)
    console.setFormatter(LOG_FORMAT)
    # Until all checks have passed no file is touched; `Worklog.open` then writes what is kept.
    logger.handlers, logger.propagate = [console, BufferingHandler(10_000)], False
    logger.setLevel(level if processes.is_main else logging.ERROR)
    torch.manual_seed(cfg.seed)
    torch.backends.cudnn.benchmark = True  # a script whose sizes vary turns this off
    torch.backends.cuda.matmul.allow_tf32 = cfg.tf32
    torch.backends.cudnn.allow_tf32 = cfg.tf32
    with run.cleanup:
        processes.on_main(_lock, run.folder, run.cleanup)
        try:
            yield run
        except Interrupted:
            logger.info("Stopped during validation. The same command resumes the run.")
    processes.close()
    if run.failure:
        raise UserError(run.failure)


def _lock(folder: Path, cleanup: ExitStack) -> None:
    """A POSIX lock ends with its process, however that ends, and no loader worker inherits it."""
    path = folder / ".lock"
    if not folder.exists():  # bad input must leave no run folder
        cleanup.callback(lambda: shutil.rmtree(folder) if [*folder.glob("*")] == [path] else None)
    folder.mkdir(parents=True, exist_ok=True)
    lock = cleanup.enter_context(path.open("a"))
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        cleanup.pop_all()  # the folder is the other run's
        raise UserError(f"another run is using {folder}; give another log_dir") from None
    except OSError as error:
        logger.warning(f"Nothing keeps a second run out of {folder}: {error.strerror}")


def _batch_size(cfg: RunConfig, processes: int) -> int:
    """With `lower_batch_size`, the largest that divides the step, if any does."""
    if cfg.lower_batch_size and cfg.total_batch_size:
        for size in range(cfg.batch_size, 0, -1):
            if cfg.total_batch_size % (size * processes) == 0:
                return size
    return cfg.batch_size


def _accumulation(cfg: RunConfig, batch_size: int, processes: int) -> int:
    at_once = batch_size * processes
    total = cfg.total_batch_size or at_once
    if total % at_once:
        unit_of_total = processes if cfg.lower_batch_size else at_once
        below = total // unit_of_total * unit_of_total
        totals = [str(n) for n in (below, below + unit_of_total) if n]
        remedy = f"total_batch_size={' or '.join(totals)}"
        if sizes := [str(n) for n in range(1, total + 1) if total % (n * processes) == 0]:
            remedy += f", or batch_size={' or '.join(sizes)}"
        unit = f"batch_size {batch_size} × {processes} process(es)"
        raise UserError(f"total_batch_size {total} is not a multiple of {unit}; use {remedy}")
    return total // at_once


def _dtype(cfg: RunConfig, device: torch.device) -> torch.dtype:
    choice = cfg.mixed_precision
    if choice is True and device.type == "cuda" and not torch.cuda.is_bf16_supported(False):
        choice = "fp16"  # this card would only emulate bf16
    return torch.float16 if choice == "fp16" else torch.bfloat16 if choice else torch.float32

"""The worklog: what a run says on the console, in `worklog.txt` and in its scalar files."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from itertools import islice
from operator import methodcaller
from typing import Any

import torch
import yaml
from torch import Tensor, profiler
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from common.batches import Mixture
from common.errors import UserError
from common.files import atomic_write
from common.run import LOG_FORMAT, Run, logger
from common.scalars import ScalarFiles
from common.typed import to_plain
from common.workers import usable_cores

Named = dict[str, Any]
LONGEST_BAD_STREAK = 100  # steps; float16 skips a dozen at most while it finds its scale


class Worklog:
    """Values stay on the device between log lines. All ranks call every method; rank 0 writes."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.files: ScalarFiles | None = None
        self.on_step: list[Any] = []  # the progress bar's and the profiler's counters
        self.pending: dict[str, list[Tensor]] = {}
        self.window: dict[str, list[float]] = {}  # all ranks' values since the last line
        self.epoch_losses: list[float] = []
        self.unreadable: dict[str, int] = {}  # each fault that has been named, and its source
        self.peak_memory_gib = 0.0  # of tensors on a GPU so far, on the rank that had most
        self.bad_streak, self.last_loss = 0, 0.0  # the loss is the last whole epoch's

    def open(self, done: int, mixture: Mixture, optimizer: torch.optim.Optimizer) -> None:
        """Begin writing to the run folder. Call it once every check has passed."""
        run, self.sources = self.run, mixture.sources
        self.started = self.last_line = done, time.perf_counter()  # a step, and its time
        run.processes.catch_stop_signals()
        # This also waits for the other ranks, which may yet fail a check.
        sizes = {"training samples per source": [len(source) for source in mixture.sources]}
        run.processes.require_same(sizes, "give every node the same data")
        if not run.processes.is_main:
            return
        with atomic_write(run.folder / "config.yaml") as file:
            yaml.safe_dump(to_plain(run.cfg), file, encoding="utf-8", sort_keys=False)
        self.files = ScalarFiles(run.folder, done, run.cleanup)
        console, kept = logger.handlers
        text = logging.FileHandler(run.folder / "worklog.txt", encoding="utf-8", errors="replace")
        text.setFormatter(LOG_FORMAT)
        logger.handlers = [console, text]
        run.cleanup.callback(text.close)
        for line in _header(run, mixture, optimizer):
            logger.info(line)
        for record in vars(kept)["buffer"]:  # what was said before there was a file
            text.handle(record)
        if sys.stdout.isatty():
            bar = tqdm(total=run.steps, initial=done, leave=False, file=sys.stdout)
            self.on_step.append(run.cleanup.enter_context(bar).update)
            run.cleanup.enter_context(logging_redirect_tqdm([logger]))
        if run.cfg.profile_steps:
            write = methodcaller("export_chrome_trace", str(run.folder / "trace.json"))
            when = profiler.schedule(wait=2, warmup=1, active=run.cfg.profile_steps, repeat=1)
            watch = profiler.profile(schedule=when, on_trace_ready=write)
            self.on_step.append(run.cleanup.enter_context(watch).step)

    def add(self, **values: Tensor) -> None:
        """Scalars to average until the next line. One must be named `loss`."""
        for name, value in values.items():
            value = value.detach()
            if self.run.cuda_graphs:  # the next replay overwrites a graph's outputs
                value = value.clone()
            self.pending.setdefault(name, []).append(value)

    def step(self, step: int, lr: float, grad_norm: Tensor) -> None:
        """Count a step. Every `log_every` steps and at an epoch's end, write a line."""
        run = self.run
        self.add(grad_norm=grad_norm)
        for count in self.on_step:
            count()
        epoch_ends = step % run.epoch_steps == 0
        if not (epoch_ends or step % run.cfg.log_every == 0 or step == run.last_step):
            return
        self._collect()
        skipped = sum(not math.isfinite(n) for n in self.window["grad_norm"]) // run.processes.count
        means = {name: _finite_mean(values) for name, values in self.window.items()}
        scalars = {"loss_batch": means.pop("loss"), "lr": lr, **means, "skipped": skipped}
        self.window = {}
        if epoch_ends:
            self.last_loss = scalars["loss"] = _finite_mean(self.epoch_losses)
            self.epoch_losses = []
        scalars |= self._speed_and_memory(step)
        if self.files:
            self.files.write(step, {f"train/{name}": value for name, value in scalars.items()})
        logger.info(self._line(step, lr, scalars["loss_batch"]) + _after_the_line(scalars))
        if self.bad_streak >= LONGEST_BAD_STREAK:
            remedy = "run `check` on the data, lower base_lr, or turn mixed_precision off"
            raise UserError(f"no finite gradient in {self.bad_streak} steps; {remedy}")

    def _collect(self) -> None:
        """The only place where the host reads the step's values."""
        local = _read_at_once(self.pending, self.run.device)
        notes = self.run.notes
        self.pending = {}
        self.run.notes = []
        own_peak = _peak_memory_gib(self.run.device)
        ranks = self.run.processes.gather((local, notes, own_peak)) if local else []
        for values, batches, peak in ranks:
            self.peak_memory_gib = max(self.peak_memory_gib, peak)
            for name in values:
                self.window[name] = self.window.get(name, []) + values[name]
            self.epoch_losses += values["loss"]
            for source, _, faults in (note for batch in batches for note in batch if note[2]):
                self._name_unreadable(source, faults)
        for step, norm in enumerate(local.get("grad_norm", [])):
            self.bad_streak = 0 if math.isfinite(norm) else self.bad_streak + 1
            if self.bad_streak:  # name the batches whose loss was not finite; with none, all
                own = slice(step * self.run.accumulation, (step + 1) * self.run.accumulation)
                passes = [p for v, b, _ in ranks for p in zip(v["loss"][own], b[own], strict=False)]
                suspects = [each for each in passes if not math.isfinite(each[0])] or passes
                names = "; ".join(name for _, batch in suspects for _, name, _ in batch)
                logger.warning(f"Skipped a step whose gradient was not finite, on: {names}")

    def _name_unreadable(self, number: int, faults: list[str]) -> None:
        run, source = self.run, self.sources[number]
        for fault in (fault for fault in faults if fault not in self.unreadable):
            logger.warning(f"Replaced by another sample: {fault}")
            self.unreadable[fault] = number
        count = list(self.unreadable.values()).count(number)
        if count > max(3, run.cfg.max_unreadable * len(source)):
            run.processes.signalled = True  # so that the run is saved first
            run.failure = f"{source.name}: over max_unreadable, with {count} such as: {faults[0]}"

    def _speed_and_memory(self, step: int) -> dict[str, float]:
        """The speed is that of all ranks together, since the last line or validation."""
        last_step, last_time = self.last_line
        samples = (step - last_step) * self.run.total_batch
        figures = {"samples_per_second": samples / (time.perf_counter() - last_time)}
        if self.peak_memory_gib:
            figures["peak_memory_gib"] = self.peak_memory_gib
        return figures

    def _line(self, step: int, lr: float, loss: float) -> str:
        run, now = self.run, time.perf_counter()
        seconds, passed = now - self.last_line[1], now - self.started[1]
        eta = passed / (step - self.started[0]) * (run.last_step - step)
        epoch, within = divmod(step - 1, run.epoch_steps)
        speed, waiting = (step - self.last_line[0]) / seconds, run.data_seconds / seconds
        self.last_line, run.data_seconds = (step, now), 0.0
        place = f"[{epoch + 1}/{run.cfg.n_total_epoch}:{within + 1}/{run.epoch_steps}]"
        times = f"passed:{_clock(passed)},eta:{_clock(eta)},data_time:{waiting:.2f}"
        return f"{speed:.2f} b/s,{times},lr:{lr:.5g},{place} ==> loss:{loss:.4g}"

    def validation(self, step: int, metrics: Named, pictures: Named, show: list[str]) -> None:
        """Write all the metrics and pictures; the line quotes the metrics named in `show`."""
        if self.files:
            self.files.write(step, {f"val/{name}": value for name, value in metrics.items()})
            for name, picture in pictures.items():
                self.files.write_picture(step, name, picture)
        shown = [name for name in metrics if name.rpartition("/")[2] in show]
        logger.info(f"val at step {step} ==> " + ",".join(f"{k}:{metrics[k]:.4g}" for k in shown))
        self.last_line, self.run.data_seconds = (step, time.perf_counter()), 0.0

    def state_dict(self) -> dict[str, Any]:
        self._collect()
        kept = {name: getattr(self, name) for name in ("window", "epoch_losses", "last_loss")}
        return kept | {"unreadable": {} if self.run.failure else self.unreadable}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def _header(run: Run, mixture: Mixture, optimizer: torch.optim.Optimizer) -> Iterator[str]:
    count, precision = run.processes.count, str(run.dtype).removeprefix("torch.")
    yield f"{count} process(es) on {run.device.type}, {precision}, torch {torch.__version__}"
    parts = f"{count} process(es) x {run.batch_size} x {run.accumulation} accumulated"
    yield f"Total batch {run.total_batch} = {parts}; {run.steps} steps, {run.epoch_steps} an epoch"
    for source, weight in zip(mixture.sources, mixture.weights, strict=True):
        share = float(weight / sum(mixture.weights))
        yield f"Source {source.name}: {len(source)} samples, {share:.1%} of the stream"
    for group in optimizer.param_groups:
        trained = sum(p.numel() for p in group["params"] if p.requires_grad)
        frozen = sum(p.numel() for p in group["params"]) - trained
        yield f"Parameters ({group.get('name', 'all')}): {trained:,} trained, {frozen:,} frozen"
    if run.batch_size != run.cfg.batch_size:
        change = f"from {run.cfg.batch_size} to {run.batch_size}"
        yield f"batch_size is lowered {change}, to divide total_batch_size"
    if run.cfg.num_workers is None:
        yield f"{run.num_workers} loader worker(s) for each process, of {usable_cores()} cores here"


def _read_at_once(pending: dict[str, list[Tensor]], device: torch.device) -> dict[str, list[float]]:
    """One copy to the host for all the names, since each copy waits for the device."""
    if not pending:
        return {}
    stacks = [torch.stack(values).to(device, torch.float64) for values in pending.values()]
    numbers = iter(torch.cat(stacks).tolist())
    return {name: list(islice(numbers, len(values))) for name, values in pending.items()}


def _peak_memory_gib(device: torch.device) -> float:
    """From the allocator's own count, which asks nothing of the GPU."""
    return torch.cuda.max_memory_allocated(device) / 2**30 if device.type == "cuda" else 0.0


def _after_the_line(scalars: dict[str, float]) -> str:
    """Set off by a space, so that a parser of the port's line still finds the loss."""
    figures = f"{scalars['samples_per_second']:.2f} samples/s"
    if "peak_memory_gib" in scalars:
        figures += f", peak {scalars['peak_memory_gib']:.1f} GiB"
    return f" ({figures})"


def _finite_mean(values: list[float]) -> float:
    finite = list(filter(math.isfinite, values))
    return math.fsum(finite) / len(finite) if finite else math.nan


def _clock(seconds: float) -> str:
    return f"{seconds // 3600:02.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60 // 1:02.0f}"

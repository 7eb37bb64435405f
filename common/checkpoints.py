"""`latest.pth`, `epoch-N.pth` and `best.pth`: written whole, and beside the training."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from common.batchnorm import running_statistics
from common.errors import UserError
from common.files import FORMAT_VERSION, atomic_write
from common.resume import epoch_files, find_origin, restore_optimizer
from common.run import Run, logger
from common.sharing import copy_from_main, fetch, read_on_main
from common.typed import to_plain


class Checkpoints:
    """All ranks call every method. Only rank 0 touches the folder, so only its node needs it."""

    def __init__(self, run: Run, log: Any, model: Any, optimizer: Any, **more: Any) -> None:
        """`more`: whatever else has a `state_dict`, such as a GradScaler."""
        self.run, self.log, self.model, self.optimizer = run, log, model, optimizer
        self.more, self.folder = {"log": log, **more}, run.folder / "models"
        self.step, self.validated = 0, False  # the saved step, and whether it has been scored
        self._snapshot: dict[str, Any] = {}  # only rank 0 keeps one
        self._snapshot_step: int | None = None
        self._writer, self._saved_at = ThreadPoolExecutor(max_workers=1), time.monotonic()
        self._writes: list[Future[None]] = []
        run.cleanup.callback(self._wait)

    def resume(self) -> int:
        """Load the state to continue from, if there is one. Returns the steps already taken."""
        model_name = type(self.model).__name__
        origin = read_on_main(self.run.processes, lambda: find_origin(self.run, model_name))
        self.start_weights, self.best = origin.weights, origin.best
        if origin.state:
            self._restore(origin.state, origin.path, origin.own)
            logger.info(f"Resuming from {origin.path}, after step {self.step}")
        outdated = {"latest.pth": not origin.own, "best.pth": not origin.best}
        self._outdated = [self.folder / name for name in outdated if outdated[name]]
        return self.step

    def _restore(self, state: dict[str, Any], path: object, own: bool) -> None:
        run, ours = self.run, "format_version" in state
        if ours and run.cfg.minibatch_per_epoch is None:
            run.plan(state["epoch_size"] * run.total_batch)  # though data or batch may have grown
        exact = ours and state["epoch_size"] == run.epoch_steps
        # Otherwise go on with the next epoch, as the CREStereo port does with its own files.
        self.step = state["iters"] if exact else state["epoch"] * run.epoch_steps
        run.samples_seen = state.get("samples_seen", self.step * run.total_batch)
        self.validated = own and state.get("validated", False)
        for name, part in self.more.items():  # first, since an EMA may be the model itself
            if state.get(name) and (exact or name != "log"):
                self._load_part(part, state[name], path)
        weights = {k.removeprefix("module."): v for k, v in state["state_dict"].items()}
        self._load_part(self.model, weights, path)
        # The optimiser keeps these very tensors.
        moments = fetch(state["optim_state_dict"], run.processes, run.device)
        with _explaining_a_misfit(path):
            restore_optimizer(self.optimizer, moments)
        if not own and self.step >= run.steps:
            remedy = "raise n_total_epoch to go on, or give it as pretrained= to start at step 0"
            raise UserError(f"{path} has already trained for {state['epoch']} epochs; {remedy}")

    def _load_part(self, part: Any, saved: Any, path: object) -> None:
        """A module's tensors go from the file to each rank's device, and not through its host."""
        on_device = isinstance(part, nn.Module | torch.optim.Optimizer)
        device = self.run.device if on_device else torch.device("cpu")
        fetched = fetch(saved, self.run.processes, device)
        with _explaining_a_misfit(path):
            part.load_state_dict(fetched)

    @property
    def validation_pending(self) -> bool:
        """True for a new run, and for one that stopped between a save and its validation."""
        return not self.validated and self.run.validation_due(self.step)

    @property
    def out_of_patience(self) -> bool:
        return bool(self.best and self.best["since"] >= (self.run.cfg.early_stop or math.inf))

    @property
    def nothing_left(self) -> bool:
        at_end = self.step >= self.run.last_step or self.out_of_patience
        return at_end and not self.validation_pending

    def finish(self) -> None:
        """Wait for the last write; then say where the run stands, and how to go on."""
        self._wait()
        state, remedy = "is saved", "Run the same command to resume"
        if self.step >= self.run.steps:
            state, remedy = "is finished", "Raise n_total_epoch to extend it"
        elif self.out_of_patience:
            state, remedy = "stopped early", "Raise early_stop to go on"
        elif self.step >= self.run.last_step:
            remedy = "Raise or drop stop_after_steps to go on"
        best = " (best score {score:.4g}, at step {step})".format(**self.best) if self.best else ""
        standing = f"The run in {self.run.folder} {state} at step {self.step}{best}"
        logger.warning(f"{standing}. {remedy}, or give another log_dir to start anew.")

    def due(self, step: int) -> bool:
        """At an epoch's end, before a validation (which can crash), and by the clock."""
        run, minutes = self.run, self.run.cfg.save_every_minutes
        if all(write.done() for write in self._writes):
            self._wait()  # a failed save ends the run now, not at the next one
        if step % run.epoch_steps == 0 or step == run.last_step or run.validation_due(step):
            return True
        return run.processes.any(time.monotonic() - self._saved_at >= 60 * (minutes or math.inf))

    def save(self, step: int) -> None:
        """Copy the state to host memory, and leave the writing to a thread."""
        self._take_snapshot(step)
        if step % (self.run.epoch_steps * self.run.cfg.model_save_freq_epoch) == 0:
            self._write(f"epoch-{step // self.run.epoch_steps}.pth")
        self._write("latest.pth")  # last, since it vouches for the files before it

    def keep_best(self, step: int, score: float, lower_is_better: bool) -> None:
        """Record a validation, and write best.pth if its score is the best so far."""
        if self._snapshot_step != step:
            self._take_snapshot(step)
        sign, self.validated = 1 if lower_is_better else -1, True
        if sign * score < (sign * self.best["score"] if self.best else math.inf):
            self.best = {"score": float(score), "step": step, "since": 0}
            self._write("best.pth")
        elif self.best:
            self.best = {**self.best, "since": self.best["since"] + 1}
        self._write("latest.pth")  # again, so that a resume neither repeats nor misses this

    def _take_snapshot(self, step: int) -> None:
        self._wait()
        self._share_statistics()
        run = self.run
        self.step = step
        self.validated = False
        self._saved_at = time.monotonic()
        self._snapshot_step = step
        self._snapshot = {}  # or the host would hold two at once
        more = {name: part.state_dict() for name, part in self.more.items()}  # the log's gathers
        if not run.processes.is_main:
            return
        state = {
            **more,
            "format_version": FORMAT_VERSION,
            "model": type(self.model).__name__,
            "config": to_plain(run.cfg),
            "samples_seen": run.samples_seen,
            # The keys of the CREStereo port's checkpoints.
            "epoch": step // run.epoch_steps,
            "iters": step,
            "epoch_size": run.epoch_steps,
            "batch_size": run.total_batch,
            "train_loss": self.log.last_loss,
            "state_dict": self.model.state_dict(),
            "optim_state_dict": self.optimizer.state_dict(),
        }
        # `.cpu()` would alias a CPU tensor, which training then changes.
        self._snapshot = tree_map_only(torch.Tensor, lambda t: t.to("cpu", copy=True), state)

    def _share_statistics(self) -> None:
        """Unsynchronised BatchNorm layers drift apart, and validation must score what is saved.

        Rank 0's statistics, unlike a mean, do not depend on when saves fall: a resume stays exact.
        """
        for part in (self.model, *self.more.values()):
            if isinstance(part, nn.Module):
                copy_from_main(running_statistics(part), self.run.processes)

    def _write(self, name: str) -> None:
        if self.run.processes.is_main:
            state = {**self._snapshot, "best": self.best, "validated": self.validated}
            self._writes.append(self._writer.submit(self._write_now, name, state))

    def _write_now(self, name: str, state: dict[str, Any], pause: float = 0.5) -> None:
        while self._outdated:  # a new `loadmodel`, or new data, must not cost the old results
            if (old := self._outdated.pop()).exists():
                old.rename(self.folder / f"replaced-{old.name}")
        try:
            with atomic_write(self.folder / name) as file:
                torch.save(state, file)
        except UserError as error:
            if pause > 2:  # four tries, well within torchrun's grace period
                raise
            logger.warning(f"Trying again in {pause:g} s: {error}")
            time.sleep(pause)
            return self._write_now(name, state, 2 * pause)
        if name == "latest.pth" and (keep := self.run.cfg.keep_last) is not None:
            past = [path for n, path in epoch_files(self.folder).items() if n <= state["epoch"]]
            for path in past[: max(0, len(past) - keep)]:
                path.unlink()

    def _wait(self) -> None:
        writes, self._writes = self._writes, []
        if errors := [error for write in writes if (error := write.exception())]:
            raise errors[0]


@contextmanager
def _explaining_a_misfit(path: object) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, KeyError) as error:
        cause = f"{path} does not fit this model ({' '.join(str(error).split())[:300]})"
        remedy = "use pretrained= and strict_load=false in a new log_dir"
        raise UserError(f"{cause}; to take what fits, {remedy}") from None

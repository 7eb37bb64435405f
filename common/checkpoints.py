"""`latest.pth`, `epoch-N.pth` and `best.pth`: written whole, and beside the training."""

import math
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from common.errors import UserError
from common.files import FORMAT_VERSION, atomic_write
from common.resume import Origin, epoch_files, find_origin, restore_optimizer
from common.run import Run, logger
from common.typed import to_plain
from common.worklog import Worklog


class Checkpoints:
    """All ranks call every method. Only rank 0 touches the folder, so only its node needs it."""

    def __init__(
        self, run: Run, log: Worklog, model: nn.Module, optimizer: Optimizer, **more: Any
    ) -> None:
        """`more`: whatever else has a `state_dict`, such as a GradScaler."""
        self.run, self.log, self.model, self.optimizer = run, log, model, optimizer
        self.more = {"log": log, **more}
        self.folder, self.model_name = run.folder / "models", type(model).__name__
        self.start_weights: str | None = None  # after `resume`: for the script to load
        self.best: dict[str, Any] | None = None  # score, step, and validations since
        self.validated = False  # whether the saved step has had its validation
        self.step = 0
        self._snapshot: dict[str, Any] = {}
        self._saved_at = time.monotonic()
        self._leaves_a_run = False  # whether this folder's latest.pth is another run's
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._writes: list[Future[None]] = []
        run.cleanup.callback(self._wait)

    def resume(self) -> int:
        """Load the state to continue from, if there is one. Returns the steps already taken."""
        origin = self.run.processes.on_main(lambda: find_origin(self.run, self.model_name))
        self.start_weights, self.best = origin.weights, origin.best
        self._leaves_a_run = not origin.own
        if origin.state:
            self._restore(origin.state, origin)
            logger.info(f"Resuming from {origin.path}, after step {self.step}")
        self.run.processes.catch_stop_signals()
        return self.step

    def _restore(self, state: dict[str, Any], origin: Origin) -> None:
        run = self.run
        try:
            tensors = state["state_dict"].items()
            self.model.load_state_dict({k.removeprefix("module."): v for k, v in tensors})
            restore_optimizer(self.optimizer, state["optim_state_dict"])
        except (RuntimeError, ValueError, KeyError) as error:
            raise UserError(
                f"{origin.path} does not fit this model ({' '.join(str(error).split())[:300]}); "
                "to take what fits, use pretrained= and strict_load=false in a new log_dir"
            ) from None
        ours = "format_version" in state
        if ours and run.cfg.minibatch_per_epoch is None:
            run.plan(state["epoch_size"] * run.total_batch)  # though data or batch may have grown
        exact = ours and state["epoch_size"] == run.epoch_steps
        # Otherwise go on with the next epoch, as the CREStereo port does with its own files.
        self.step = state["iters"] if exact else state["epoch"] * run.epoch_steps
        run.samples_seen = state.get("samples_seen", self.step * run.total_batch)
        self.validated = origin.own and state.get("validated", False)
        for name, part in self.more.items():
            if state.get(name) and (exact or name != "log"):
                part.load_state_dict(state[name])
        if not origin.own and self.step >= run.steps:
            raise UserError(
                f"{origin.path} has already trained for {state['epoch']} epochs; raise "
                "n_total_epoch to go on, or give it as pretrained= to start at step 0"
            )

    @property
    def validation_pending(self) -> bool:
        """True for a new run, and for one that stopped between a save and its validation."""
        return not self.validated and self.run.validation_due(self.step)

    @property
    def out_of_patience(self) -> bool:
        patience = self.run.cfg.early_stop
        return bool(patience and self.best and self.best["since"] >= patience)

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
        logger.warning(
            f"The run in {self.run.folder} {state} at step {self.step}{best}. "
            f"{remedy}, or give another log_dir to start anew."
        )

    def due(self, step: int) -> bool:
        """At an epoch's end, before a validation (which can crash), and by the clock."""
        run, minutes = self.run, self.run.cfg.save_every_minutes
        if step % run.epoch_steps == 0 or step == run.last_step or run.validation_due(step):
            return True
        return run.processes.any(time.monotonic() - self._saved_at >= 60 * (minutes or math.inf))

    def save(self, step: int) -> None:
        """Copy the state to host memory, and leave the writing to a thread."""
        self._take_snapshot(step)
        epoch, within = divmod(step, self.run.epoch_steps)
        if within == 0 and epoch % self.run.cfg.model_save_freq_epoch == 0:
            self._write(f"epoch-{epoch}.pth")  # first: latest.pth vouches for the files before it
        self._write("latest.pth")

    def keep_best(self, step: int, score: float, lower_is_better: bool) -> None:
        """Record a validation, and write best.pth if its score is the best so far."""
        if self._snapshot.get("iters") != step:
            self._take_snapshot(step)
        sign = 1 if lower_is_better else -1
        to_beat = sign * self.best["score"] if self.best else math.inf
        self.validated = True
        if sign * score < to_beat:
            self.best = {"score": float(score), "step": step, "since": 0}
            self._write("best.pth")
        elif self.best:
            self.best = {**self.best, "since": self.best["since"] + 1}
        self._write("latest.pth")  # again, so that a resume neither repeats nor misses this

    def _take_snapshot(self, step: int) -> None:
        run = self.run
        self._wait()
        self.step, self.validated, self._saved_at = step, False, time.monotonic()
        more = {name: part.state_dict() for name, part in self.more.items()}
        state = {
            "format_version": FORMAT_VERSION,
            "model": self.model_name,
            "config": to_plain(run.cfg),
            "epoch": step // run.epoch_steps,
            "iters": step,
            "batch_size": run.total_batch,
            "epoch_size": run.epoch_steps,
            "samples_seen": run.samples_seen,
            "train_loss": self.log.last_loss,
            "state_dict": self.model.state_dict(),
            "optim_state_dict": self.optimizer.state_dict(),
            **more,
        }
        self._snapshot = {"iters": step}
        if run.processes.is_main:  # `.cpu()` would alias a CPU tensor, which training then changes
            self._snapshot = tree_map_only(Tensor, lambda t: t.to("cpu", copy=True), state)

    def _write(self, name: str) -> None:
        if self.run.processes.is_main:
            state = {**self._snapshot, "best": self.best, "validated": self.validated}
            self._writes.append(self._writer.submit(self._write_now, name, state))

    def _write_now(self, name: str, state: dict[str, Any]) -> None:
        latest, keep = self.folder / "latest.pth", self.run.cfg.keep_last
        if self._leaves_a_run and latest.exists():  # a new `loadmodel` must not cost the old run
            with atomic_write(self.folder / "replaced.pth") as file, latest.open("rb") as old:
                shutil.copyfileobj(old, file)
        self._leaves_a_run = False
        with atomic_write(self.folder / name) as file:
            torch.save(state, file)
        if name == "latest.pth" and keep is not None:
            past = [path for n, path in epoch_files(self.folder).items() if n <= state["epoch"]]
            for path in past[: max(0, len(past) - keep)]:
                path.unlink()

    def _wait(self) -> None:
        """Let the pending writes finish, and raise their errors."""
        while self._writes:
            self._writes.pop(0).result()

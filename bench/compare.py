"""The contenders side by side: the same loss first, and then alternating rounds."""

import math
import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing

from bench import sides
from bench.probes import Figures
from bench.workers import Job, Orders, Worker
from common import UserError

ROWS = {
    "float32": [],
    "bf16": ["mixed_precision=bf16"],
    "compile": ["mixed_precision=bf16", "compile=true"],  # beside the authors' uncompiled bf16
}
GPU_STEPS = 5  # in a round; the host must be able to run ahead
GPU_TOLERANCE = 2e-2  # of the first losses, in TF32 or bf16


def compare_steps(job: Job, row: str, rounds: int) -> Figures:
    """Each contender's figures, by its name."""
    job, on_gpu = job._replace(words=job.words + ROWS[row]), job.device.type == "cuda"
    plans = {"ours": (sides.our_steps, job)}
    if row != "compile":
        frugal = job._replace(words=[*job.words, "checkpoint_activations=true"])
        plans["checkpointed"] = sides.our_steps, frugal
    if job.reference:
        plans["authors"] = sides.authors_steps, job._replace(words=[*job.words, "compile=false"])

    with ExitStack() as stack:
        workers, figures = {}, {}
        for name, plan in plans.items():  # one by one: the first leaves the weights for the others
            workers[name] = _start(stack, name, *plan)
            figures[name] = {"loss": workers[name].ask("check")["loss"]}
            workers[name].ask("warm", on_gpu)
            workers[name].ask("rest", 0)
        exact = row == "float32" and not on_gpu  # cuDNN convolves in TF32
        losses = {name: side["loss"] for name, side in figures.items()}
        require_same_loss(losses, 1e-4 if exact else GPU_TOLERANCE)

        seconds: dict[str, list[float]] = {name: [] for name in workers}
        for number in range(rounds):
            for name in list(workers)[:: -1 if number % 2 else 1]:
                steps = GPU_STEPS if on_gpu else 1
                workers[name].ask("warm", on_gpu or (number == 0 and row == "compile"))
                seconds[name].append(workers[name].ask("time", steps)["seconds"] / steps)
                figures[name]["peak_mib"] = workers[name].ask("rest", 0)["peak_mib"]

        for name, worker in workers.items():
            if row == "float32" and name != "checkpointed":
                figures[name] = worker.ask("count") | worker.ask("profile") | figures[name]
            figures[name]["seconds"] = spread(seconds[name])
            worker.close()
    return figures


def _start(stack: ExitStack, name: str, work: Callable[[Job, Orders], None], job: Job) -> Worker:
    job = job._replace(words=[*job.words, f"log_dir={job.folder / name}"])
    return stack.enter_context(closing(Worker(name, work, job)))


def require_same_loss(losses: dict[str, float], tolerance: float) -> None:
    if not losses:
        return
    ours = next(iter(losses.values()))
    if not all(math.isclose(loss, ours, rel_tol=tolerance) for loss in losses.values()):
        listed = ", ".join(f"{name} {loss:.7g}" for name, loss in losses.items())
        raise UserError(f"the first losses differ ({listed}), so the times would not compare")


def spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}


def ratios(row: Figures) -> dict[str, float | None]:
    """Against the authors'; None without them."""

    def ratio(above: str, below: str, read: Callable[[Figures], float]) -> float | None:
        return read(row[above]) / read(row[below]) if {above, below} <= row.keys() else None

    return {
        "speedup": ratio("authors", "ours", lambda side: side["seconds"]["median"]),
        "memory_ratio": ratio("ours", "authors", lambda side: side["peak_mib"]),
        "memory_ratio_checkpointed": ratio("checkpointed", "authors", lambda s: s["peak_mib"]),
    }

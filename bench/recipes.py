"""The shipped configs at full size, beside the authors' code: the rows `recipe` and `fast`.

Contenders run one after the other, since each may need most of a card.
"""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from bench import sides
from bench.compare import GPU_STEPS, GPU_TOLERANCE, require_same_loss, spread
from bench.probes import Figures
from bench.script import PLAIN_STEPS, settings
from bench.workers import Job, Orders, Worker
from common import UserError

RECIPE_ROWS = ("recipe", "fast")
LINE = (
    "{ms_per_sample:.1f} ms a sample at batch {batch_size}, {peak_mib:.0f} MiB, "
    "first loss {loss:.7g}"
)
WARM_STEPS = 2  # after the first, which compiles and lets cuDNN tune


class Contender(NamedTuple):
    name: str
    work: Callable[[Job, Orders], None]
    words: list[str]


def contenders(job: Job, row: str) -> list[Contender]:
    """Ours comes first: it leaves its weights and batch for the authors' code."""
    module = job.module
    sizes = [*PLAIN_STEPS, f"device={job.device.type}", *module.FULL_SIZE]
    if row == "recipe":
        words = [module.RECIPE, *sizes, f"batch_size={module.AUTHORS_BATCH}", *job.keys]
        ours = [Contender("ours", sides.our_steps, words)]
        theirs = Contender("authors", sides.authors_steps, [*words, *module.AS_SHIPPED])
    else:
        words = [f"{job.method}/fast.yaml", *sizes, *job.keys]
        eager = [*words, "compile=false"]
        ours = [
            Contender("ours", sides.our_steps, words),
            Contender("uncompiled", sides.our_steps, eager),
        ]
        theirs = Contender("authors", sides.authors_steps, eager)
    return [*ours, theirs] if job.reference else ours


def compare_recipes(job: Job, row: str, rounds: int) -> Figures:
    """Each contender's figures, by its name; or its "error", which must not cost the others'."""
    folder = job.folder / row
    folder.mkdir()
    figures: Figures = {}
    for name, work, words in contenders(job, row):
        own = job._replace(words=[*words, f"log_dir={folder / name}"], folder=folder)
        try:
            figures[name] = _measure(Worker(name, work, own._replace(alone=True)), own, rounds)
        except UserError as error:
            figures[name] = {"error": str(error), "out_of_memory": "out of memory" in str(error)}
        print(
            f"{row:8}{name:13}{figures[name].get('error') or LINE.format(**figures[name])}",
            flush=True,
        )
    return figures


def _measure(worker: Worker, job: Job, rounds: int) -> Figures:
    cfg = settings(job.method, job.words)
    steps = GPU_STEPS if job.device.type == "cuda" else 1
    with closing(worker):
        # Turning dropout off for the check would make a compiled network compile twice.
        first = worker.ask("warm" if cfg.compile else "check")
        worker.ask("warm", WARM_STEPS)
        worker.ask("forget peak", 0)  # cuDNN's tuning tries workspaces as large as the card
        timings = [worker.ask("time", steps) for _ in range(rounds)]
        profile = worker.ask("profile")
    seconds = spread([timing["seconds"] / steps for timing in timings])
    return {
        "batch_size": cfg.batch_size,
        "mixed_precision": cfg.mixed_precision,
        "tf32": cfg.tf32,
        "compile": cfg.compile,
        "loss": first["loss"],
        "seconds": seconds,
        "ms_per_sample": 1000 * seconds["median"] / cfg.batch_size,
        "peak_mib": timings[-1]["peak_mib"],
        "profile": profile["profile"],
    }


def require_comparable(figures: Figures) -> None:
    """All have run, though the authors' code may not fit where ours does, and from one loss."""
    losses = {}
    for name, side in figures.items():
        if "error" not in side:
            if not side["compile"]:  # a compiled first step had its dropout
                losses[name] = side["loss"]
        elif not (name == "authors" and side["out_of_memory"]):
            raise UserError(f"the contender '{name}' failed, as shown above")
    require_same_loss(losses, GPU_TOLERANCE)

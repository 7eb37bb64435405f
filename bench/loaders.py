"""How fast one loader worker reads full-size files with cold caches: ours, and the authors'."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from torch.utils.data import default_collate

from bench.datasets import WRITERS
from bench.probes import Figures
from bench.script import Loop, run_script, settings
from bench.workers import Job, Orders, Worker

ROUND_SECONDS = 1.5  # a round goes by time, since the loaders' rates differ a hundredfold


def compare_loaders(job: Job, rounds: int) -> Figures:
    """Samples per second of one worker, on files like those of the paper's dataset.

    The sides are "ours" on the paper's recipe, "fast" on fast.yaml, and "authors".
    Each side has the median, least and most of its rounds by the wall clock. Under "cpu" it has the
    same by CPU time, which leaves out the waits for the disk and for a busy core.
    """
    keys = WRITERS[job.method](job.folder / "data")
    recipe, *sizes = job.words
    plans = {"ours": (our_loading, recipe), "fast": (our_loading, f"{job.method}/fast.yaml")}
    if job.reference:
        plans["authors"] = authors_loading, recipe

    answers: dict[str, list[Figures]] = {name: [] for name in plans}
    with ExitStack() as stack:
        workers = {}
        for name, (work, config) in plans.items():
            words = [config, *sizes, *keys, f"log_dir={job.folder / name}"]
            worker = Worker(name, work, job._replace(words=words, threads=1))
            workers[name] = stack.enter_context(closing(worker))
        for worker in workers.values():
            worker.ask("warm")
        for _ in range(rounds):
            for name, worker in workers.items():
                answers[name].append(worker.ask("time"))

    figures: Figures = {}
    for name, timed_rounds in answers.items():
        figures[name] = _rates(timed_rounds, "seconds")
        figures[name]["cpu"] = _rates(timed_rounds, "cpu_seconds")
    return figures


def _rates(timed_rounds: list[Figures], clock: str) -> Figures:
    rates = [each["samples"] / each[clock] for each in timed_rounds]
    return {"median": statistics.median(rates), "least": min(rates), "most": max(rates)}


def our_loading(job: Job, orders: Orders) -> None:
    def feed(loop: Loop) -> Iterator[Any]:
        samples = (loop.mixture.draw(position)[0] for position in range(2**62))
        _serve_rounds(samples, job.folder / "data", orders)
        yield from ()

    cfg = settings(job.method, [*job.words, "compile=false"])
    if hasattr(job.module, "adapt_script"):
        job.module.adapt_script(cfg)
    run_script(job.method, cfg, feed)


def authors_loading(job: Job, orders: Orders) -> None:
    trainer = job.module.Authors(job, settings(job.method, job.words))
    folder = job.folder / "data"
    _serve_rounds(trainer.samples(folder), folder, orders)


def _serve_rounds(samples: Iterator[Any], folder: Path, orders: Orders) -> None:
    """One round for each order, until the benchmark hangs up."""
    # Hard links share their pages, so one name for each file is enough.
    files = {path.stat().st_ino: path for path in folder.rglob("*") if path.is_file()}
    while True:
        try:
            order, _ = orders.pipe.recv()
        except EOFError:
            return
        least_seconds = ROUND_SECONDS if order == "time" else 0.1
        orders.pipe.send(_time_round(samples, list(files.values()), least_seconds))


def _time_round(samples: Iterator[Any], files: list[Path], least_seconds: float) -> Figures:
    count = 0
    seconds = 0.0
    cpu_seconds = 0.0
    while seconds < least_seconds:
        for path in files:
            _drop_from_page_cache(path)
        begun = time.perf_counter()
        cpu_begun = time.process_time()
        default_collate([next(samples)])
        cpu_seconds += time.process_time() - cpu_begun
        seconds += time.perf_counter() - begun
        count += 1
    return {"samples": count, "seconds": seconds, "cpu_seconds": cpu_seconds}


def _drop_from_page_cache(path: Path) -> None:
    """A file system in memory, such as tmpfs, keeps its pages all the same."""
    with path.open("rb") as file:
        os.fdatasync(file.fileno())  # pages that are not yet written would stay
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

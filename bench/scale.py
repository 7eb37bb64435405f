"""The quick start on many files, for many steps: its start, its flatness, and `common`'s share."""

import multiprocessing
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from bench.probes import Figures, resident_mib
from bench.script import Loop, run_script, settings
from bench.workers import Job

WINDOW = 20  # steps behind each median
RUNS = ((100_000, WINDOW), (1_000_000, 10 * WINDOW))  # files, and steps


def linked_dataset(job: Job, files: int) -> Path:
    """The sample data under ever new names. Hard links cost no room."""
    few, many = job.folder / "few", job.folder / "many"
    if not few.exists():
        command = [sys.executable, "-m", f"methods.{job.method}", "sample-data", str(few)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    names = [path.relative_to(few).as_posix() for path in few.rglob("*.*")]
    for copy in range(-(-files // len(names))):
        renamed = [re.sub(r"\d{5}", rf"{copy:06d}\g<0>", name, count=1) for name in names]
        if not (many / renamed[0]).exists():
            for folder in {os.path.dirname(name) for name in renamed}:
                os.makedirs(f"{many}/{folder}", exist_ok=True)
            for old, new in zip(names, renamed, strict=True):
                os.link(f"{few}/{old}", f"{many}/{new}")
    return many


@contextmanager
def seconds_by_place() -> Iterator[dict[str, float]]:
    """Each millisecond goes to the wait for the loader, to `common`, or to the script's work."""
    seconds, last = {"loader": 0.0, "common": 0.0, "script": 0.0}, time.perf_counter()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        modules = []
        while frame:
            modules.append(frame.f_globals.get("__name__", ""))
            frame = frame.f_back
        place = "common" if any(name.startswith("common.") for name in modules) else "script"
        place = "loader" if "torch.utils.data.dataloader" in modules else place
        seconds[place] += (now := time.perf_counter()) - last
        last = now

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    try:
        yield seconds
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def private_mib(pid: int | None) -> float:
    """What a process shares with no other."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(rollup.partition("Private_Dirty:")[2].split()[0]) / 1024


def run_at_scale(job: Job, files: int, steps: int) -> Figures:
    """With a log line every 10 steps, and one save halfway. Each `window` describes 20 steps."""
    words = [f"{job.method}.yaml", f"training_data_path={linked_dataset(job, files)}"]
    words += [f"log_dir={job.folder / str(files)}", f"device={job.device.type}", "num_workers=1"]
    words += ["n_total_epoch=2", f"minibatch_per_epoch={steps // 2 + 2}", "log_every=10"]
    cfg = settings(job.method, words)
    figures: Figures = {"files": files, "windows": []}

    def feed(loop: Loop) -> Iterator[Any]:
        figures["start_seconds"] = time.perf_counter() - begun
        yield from (next(loop.batches) for _ in range(2))
        worker = multiprocessing.active_children()[0].pid
        with seconds_by_place() as seconds:
            for last in range(WINDOW, steps + 1, WINDOW):
                times = []
                for _ in range(WINDOW):
                    asked = time.perf_counter()
                    yield next(loop.batches)
                    times.append(time.perf_counter() - asked)
                window = {"step": last, "seconds": statistics.median(times)}
                window |= {"rank_mib": resident_mib(), "worker_mib": private_mib(worker)}
                figures["windows"].append(window)
        figures["common_share"] = seconds["common"] / sum(seconds.values())

    multiprocessing.set_start_method("fork", force=True)  # as in a script; this process was spawned
    begun = time.perf_counter()
    run_script(job.method, cfg, feed)
    return figures

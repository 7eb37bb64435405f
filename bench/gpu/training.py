"""Each method trains with fast.yaml's precision and compilation, and resumes.

Its loss must fall as that of an uncompiled run in full float32, from the same weights and on the
same samples. All five share the card, at a small batch, since most of the time goes to compiling.
"""

import importlib
import itertools
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from bench.probes import Figures
from bench.script import METHODS, ROOT, Loop, run_script, settings
from bench.workers import Job, in_a_fresh_process

STEPS = 200
RESUMED_STEPS = 10
FIRST_STEPS = 10  # a curve starts at the mean of these
LAST_STEPS = 50  # and ends at the mean of these
LEAST_FALL = 0.75  # as a share of the float32 run's
SHORT_RUN = (
    "batch_size=2",
    "total_batch_size=null",
    "n_total_epoch=1",
    f"minibatch_per_epoch={STEPS + RESUMED_STEPS}",
    "log_every=1",
    "num_workers=2",
    "pretrained=null",
    "validation_data_path=null",
    "validate_every=1",
    "model_save_freq_epoch=2",
)
FLOAT32 = ("mixed_precision=false", "tf32=false", "compile=false")


def train_all(
    data: Path | None, folder: Path, device: torch.device, keys: Sequence[str] = ()
) -> Figures:
    """By method. `keys` can make the runs small enough for a CPU."""
    os.environ["CUDNN_CONV_WSCAP_DBG"] = "1024"  # MiB; cuDNN's tuning would take the whole card
    tuned = {}
    float32 = {}
    # The float32 runs need the most memory, so they go one at a time while the others compile.
    with ThreadPoolExecutor(len(METHODS)) as together, ThreadPoolExecutor(1) as in_turn:
        for method in METHODS:
            words = [*command_line(method, data), f"device={device.type}", *keys]
            tuned[method] = together.submit(train_and_resume, method, words, folder / method)
            float32[method] = in_turn.submit(train_in_float32, method, words, folder, device)
    return {method: verdict(method, tuned[method], float32[method]) for method in METHODS}


def command_line(method: str, data: Path | None) -> list[str]:
    module = importlib.import_module(f"bench.methods.{method}")
    source = data.resolve() / module.PUBLIC_DATA if data else "builtin"
    keys = [*module.FULL_SIZE, *SHORT_RUN, *module.FROM_SCRATCH, f"training_data_path={source}"]
    return [f"{method}/fast.yaml", *keys]


def train_and_resume(method: str, words: list[str], folder: Path) -> Figures:
    words = [*words, f"log_dir={folder}"]
    _torchrun(method, [*words, f"stop_after_steps={STEPS}"])
    output = _torchrun(method, [*words, "compile=false"])  # a few steps do not pay for compiling
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    steps = [row for row in rows if "train/loss_batch" in row]
    shutil.rmtree(folder)  # the five runs' checkpoints take 30 GB
    losses = [row["train/loss_batch"] for row in steps[:STEPS] if not row["train/skipped"]]
    print(f"{method}, tuned: {end_points(losses)}", flush=True)
    return {
        "data": Path(settings(method, words).training_data_path).name,
        "tuned": end_points(losses),
        "skipped": sum(row["train/skipped"] for row in steps),
        "resumed": f"after step {STEPS}" in output and len(steps) == STEPS + RESUMED_STEPS,
    }


def train_in_float32(method: str, words: list[str], folder: Path, device: torch.device) -> Figures:
    words = [*words, *FLOAT32, f"log_dir={folder / f'{method}-float32'}"]
    job = Job(method, "", words, folder, None, device, threads=1)
    curve = end_points(in_a_fresh_process(_losses, job)["losses"])
    print(f"{method}, float32: {curve}", flush=True)
    return curve


def verdict(method: str, tuned: Future[Figures], float32: Future[Figures]) -> Figures:
    """One method's failure must not cost the others their figures."""
    if error := tuned.exception() or float32.exception():
        print(f"{method} failed: {getattr(error, 'output', error)}", flush=True)
        return {"passed": False}
    figures = {**tuned.result(), "float32": float32.result()}
    falls = falls_alike(figures["tuned"], figures["float32"])
    figures["passed"] = falls and figures["resumed"] and not figures["skipped"]
    print(f"{method}: {figures}", flush=True)
    return figures


def end_points(losses: list[float]) -> dict[str, float]:
    first = statistics.fmean(losses[:FIRST_STEPS])
    last = statistics.fmean(losses[-LAST_STEPS:])
    return {"first": first, "last": last}


def falls_alike(tuned: dict[str, float], float32: dict[str, float]) -> bool:
    expected = float32["first"] - float32["last"]
    return expected > 0 and tuned["first"] - tuned["last"] >= LEAST_FALL * expected


def _torchrun(method: str, words: list[str]) -> str:
    """Returns all that was on screen."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=1"]
    any_port = ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    command = [*launcher, *any_port, f"train_{method}.py", f"cfgs/{words[0]}", *words[1:]]
    return subprocess.check_output(command, cwd=ROOT, stderr=subprocess.STDOUT, text=True)


def _losses(job: Job) -> Figures:
    """The script's own loop, without the validations and saves."""
    losses = []

    def feed(loop: Loop) -> Iterator[Any]:
        for batch in itertools.islice(loop.batches, STEPS):
            yield batch
            losses.append(float(loop.latest["loss"]))

    multiprocessing.set_start_method("fork", force=True)  # as in a script; this process was spawned
    run_script(job.method, settings(job.method, job.words), feed)
    return {"losses": losses}

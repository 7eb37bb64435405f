"""Each method trains with fast.yaml's precision and compilation, and resumes.

Its loss must fall as that of an uncompiled run in full float32, from the same weights and on the
same samples. All five share the card, at a small batch, since most of the time goes to compiling.
"""

import importlib
import itertools
import json
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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


def train_all(data: Path | None, folder: Path) -> Figures:
    device = torch.device("cuda")
    with ThreadPoolExecutor(len(METHODS)) as pool:
        runs = {name: pool.submit(train, name, data, folder / name, device) for name in METHODS}
    return {name: run.result() for name, run in runs.items()}


def train(
    method: str, data: Path | None, folder: Path, device: torch.device, keys: Sequence[str] = ()
) -> Figures:
    """`keys` can make the run small enough for a CPU."""
    module = importlib.import_module(f"bench.methods.{method}")
    source = data.resolve() / module.PUBLIC_DATA if data else "builtin"
    words = [f"{method}/fast.yaml", *module.FULL_SIZE, *SHORT_RUN, *module.FROM_SCRATCH]
    words += [f"training_data_path={source}", f"device={device.type}", *keys]
    plain = [*words, *FLOAT32, f"log_dir={folder / 'float32'}"]
    tuned = [*words, f"log_dir={folder / 'tuned'}"]

    with ThreadPoolExecutor(1) as pool:
        job = Job(method, "", plain, folder, None, device, threads=1)
        reference = pool.submit(in_a_fresh_process, _float32_losses, job)
        try:
            _torchrun(method, [*tuned, f"stop_after_steps={STEPS}"])
            output = _torchrun(method, [*tuned, "compile=false"])  # ten steps do not pay for it
        except subprocess.CalledProcessError as error:
            print(error.output, flush=True)
            return {"passed": False}

    rows = map(json.loads, (folder / "tuned" / "metrics.jsonl").read_text().splitlines())
    steps = [row for row in rows if "train/loss_batch" in row]
    figures: Figures = {
        "data": module.PUBLIC_DATA if data else "builtin",
        "float32": end_points(reference.result()["losses"]),
        "tuned": end_points([row["train/loss_batch"] for row in steps[:STEPS] if _taken(row)]),
        "skipped": sum(row["train/skipped"] for row in steps),
        "resumed": f"after step {STEPS}" in output and len(steps) == STEPS + RESUMED_STEPS,
    }
    falls = falls_alike(figures["tuned"], figures["float32"])
    figures["passed"] = falls and figures["resumed"] and not figures["skipped"]
    print(f"{method}: {figures}", flush=True)
    return figures


def _taken(row: Figures) -> bool:
    return not row["train/skipped"]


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


def _float32_losses(job: Job) -> Figures:
    """The script's own loop, without the validations and saves."""
    losses = []

    def feed(loop: Loop) -> Iterator[Any]:
        for batch in itertools.islice(loop.batches, STEPS):
            yield batch
            losses.append(float(loop.latest["loss"]))

    run_script(job.method, settings(job.method, job.words), feed)
    return {"losses": losses}

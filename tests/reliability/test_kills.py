"""SIGKILL at seeded moments."""

import os
import signal
import time
from contextlib import suppress

import numpy as np
import pytest

from tests.support.folders import assert_same_run, rows
from tests.support.launch import Job, launch
from tests.support.methods import few_steps
from tests.support.paths import METHODS


def saving(folder, since):
    """Whether a checkpoint is half written, apart from what earlier kills have left."""
    with suppress(FileNotFoundError):
        return any(path.stat().st_mtime > since for path in folder.glob("models/.*.tmp"))


def kill_at(job, folder, moment, rng):
    """In a save, some time after a step, or some time after the start."""
    if moment == "save":
        since = time.time()
        while True:  # stopped first, to be sure that the save is still under way
            job.wait_for(lambda: saving(folder, since))
            os.killpg(job.process.pid, signal.SIGSTOP)
            os.waitpid(job.process.pid, os.WUNTRACED)
            if saving(folder, since):
                break
            os.killpg(job.process.pid, signal.SIGCONT)
    else:
        lines = ("b/s", rng.integers(1, 4)) if moment == "step" else ("process(es) on", 1)
        job.wait_for(lambda: job.output.count(lines[0]) >= lines[1])
        time.sleep(rng.uniform(0, 0.1))
    os.killpg(job.process.pid, signal.SIGKILL)
    job.finish(-signal.SIGKILL)


@pytest.mark.parametrize(
    ("method", "kills"),
    [("crestereo", 2), *(pytest.param(name, 10, marks=pytest.mark.slow) for name in METHODS)],
)
def test_a_run_killed_again_and_again_ends_bit_for_bit_as_an_unbroken_one(method, kills, tmp_path):
    def command(folder, *words):
        length = (f"n_total_epoch={kills + 1}", "minibatch_per_epoch=3", "validate_every=4")
        return [f"train_{method}.py", *few_steps(method, folder, *length, "keep_last=1", *words)]

    launch(*command(tmp_path / "unbroken"))
    folder, rng = tmp_path / "broken", np.random.default_rng([kills, METHODS.index(method)])
    for moment in (["step", "save", "start", "save", "step"] * 2)[:kills]:
        with Job(*command(folder, "save_every_minutes=1e-6", "num_workers=1")) as job:
            kill_at(job, folder, moment, rng)
    launch(*command(folder))
    assert_same_run(tmp_path / "unbroken", folder)
    assert [row["step"] for row in rows(folder)] == list(range(3 * kills + 4))

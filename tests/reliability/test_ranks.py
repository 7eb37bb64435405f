"""Every script on two ranks: signals, a dying rank, two nodes, and bad data on one rank."""

import re
import signal

import numpy as np
import pytest

from tests.support.files import save
from tests.support.folders import assert_same_run, checkpoint, series
from tests.support.launch import Job, call, free_port, launch, living_processes, node_options
from tests.support.methods import KNOWN, PROBE, few_steps
from tests.support.paths import METHODS

pytestmark = pytest.mark.slow  # the default suite does the same to the toy script
SIX_STEPS = ("n_total_epoch=3", "minibatch_per_epoch=2", "validate_every=2", "keep_last=0")


@pytest.fixture(scope="module", params=METHODS)
def method(request):
    return request.param


def command(probe, method, folder, *words):
    return [*PROBE, probe, f"train_{method}", *few_steps(method, folder, *SIX_STEPS, *words)]


def samples(output):
    return sorted((int(p), crc) for p, crc in re.findall(r"position (\d+): (\d+)", output))


@pytest.fixture(scope="module")
def unbroken(method, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, samples(launch(*command("samples", method, folder), processes=2))


def test_after_a_signal_in_validation_no_process_is_left_and_two_nodes_resume(
    method, unbroken, tmp_path
):
    with Job(*command("linger", method, tmp_path / "0", "num_workers=1"), processes=2) as job:
        job.wait_for(lambda: job.output.count("lingering") >= 2)
        family = job.family()
        job.signal_all((signal.SIGINT, signal.SIGTERM)[METHODS.index(method) % 2])
        output = job.finish(1)  # torchrun's own status after a signal
    assert len(family) >= 7 and not living_processes().keys() & family
    assert "Stopped during validation" in output and "SIGKILL" not in output
    assert checkpoint(tmp_path / "0")["iters"] == 4

    port = free_port()
    first, second = (
        Job(*command("samples", method, tmp_path / n), processes=1, launcher=node_options(n, port))
        for n in "01"
    )
    with first, second:
        first.finish(), second.finish()
    assert_same_run(unbroken[0], tmp_path / "0")
    assert not (tmp_path / "1").exists()


def test_a_rank_dies_and_the_job_finishes_by_itself(method, unbroken, tmp_path):
    output = launch(*command("crash", method, tmp_path), processes=2, launcher=["--max-restarts=1"])
    assert "Resuming from" in output
    assert_same_run(unbroken[0], tmp_path)


def test_another_number_of_processes_goes_on_with_the_same_samples(method, unbroken, tmp_path):
    words = command("samples", method, tmp_path, "total_batch_size=2")
    output = launch(*words, "stop_after_steps=3") + launch(*words, processes=2)
    assert samples(output) == unbroken[1] and len(unbroken[1]) == 12


def test_empty_labels_hang_nobody_and_a_cut_file_is_named_once(method, tmp_path):
    call(f"methods.{method}", "sample-data", tmp_path / "data")
    for extra in sorted(tmp_path.glob("data/*/*" if method != "mvsplat" else "none")):
        if int(extra.stem) >= 4:
            extra.unlink()
    cut, *others = sorted((tmp_path / "data").glob(KNOWN[method].labels))
    cut.write_bytes(cut.read_bytes()[:60])
    for label in others[:2] if method != "mvsplat" else others[3:]:
        if method == "mvsplat":  # whose only labels are its images
            label.unlink()
        else:
            save(
                label,
                np.zeros_like(np.load(label))
                if label.suffix == ".npy"
                else np.zeros((64, 64), np.uint8),
            )
    data = (f"training_data_path={tmp_path / 'data'}", "validation_data_path=builtin")
    output = launch(
        *command("samples", method, tmp_path / "run", *data, "num_workers=1"), processes=2
    )
    assert len(re.findall(f"Replaced by another sample: {re.escape(str(cut))}", output)) == 1
    assert set(series(tmp_path / "run", "train/skipped").values()) == {0}

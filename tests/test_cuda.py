"""What only a GPU can show."""

import pytest
import torch

from tests.support.folders import checkpoint, series
from tests.support.launch import launch
from tests.support.methods import KNOWN, few_steps
from tests.support.paths import METHODS

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "precision", ["bf16", "fp16", pytest.param("false", marks=pytest.mark.slow)]
)
def test_steps_run_on_every_gpu_without_a_synchronisation(method, precision, tmp_path):
    quiet = ("log_every=100", "minibatch_per_epoch=30", "num_workers=1")
    words = few_steps(method, tmp_path, *quiet, f"mixed_precision={precision}")
    mode = "waits" if KNOWN[method].waits[1] else "cuda-waits"  # which allows none at all
    probe = ("-m", "tests.support.probe", mode, f"train_{method}")
    output = launch(*probe, *words, processes=torch.cuda.device_count(), gpu=True)
    assert "on cuda" in output and "waits of rank 0: [" in output
    assert series(tmp_path, "train/skipped")[30] < 20  # float16 skips while it finds its scale


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_batchnorm_over_nccl_is_batchnorm_over_the_joint_batch(tmp_path):
    words = ("-m", "tests.support.toy", "dropout=0", "nan_steps=[4]", "device=cuda")
    launch(*words, f"log_dir={tmp_path / 'one'}", "batch_size=4", gpu=True)
    launch(*words, f"log_dir={tmp_path / 'two'}", "batch_size=2", processes=2, gpu=True)
    expected, found = (checkpoint(tmp_path / name)["state_dict"] for name in ("one", "two"))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_run_moves_between_gpu_and_cpu(method, tmp_path):
    script = f"train_{method}.py"
    launch(script, *few_steps(method, tmp_path / "cpu"))
    for stop, gpu in [(1, True), (2, False), (4, True)]:
        launch(script, *few_steps(method, tmp_path / "both", f"stop_after_steps={stop}"), gpu=gpu)
    assert checkpoint(tmp_path / "both")["iters"] == 4
    first_losses = (series(tmp_path / name, "train/loss_batch")[1] for name in ("cpu", "both"))
    assert next(first_losses) == pytest.approx(next(first_losses), rel=2e-2)  # TF32

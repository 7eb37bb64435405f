import json

import pytest
import torch

from bench.compare import require_same_loss
from bench.probes import LiveTensors, counted
from common import UserError
from tests.support.launch import launch, refusal


def test_alone_it_measures_our_step_and_gives_no_ratio(tmp_path):
    small = ("image_height=32", "image_width=32", "iters=2", "--rows", "float32", "--rounds", "1")
    launch("-m", "bench", "crestereo", *small, "--json", tmp_path / "figures.json")
    report = json.loads((tmp_path / "figures.json").read_text())
    ours, frugal = (report["rows"]["float32"][side] for side in ("ours", "checkpointed"))
    assert ours["loss"] == pytest.approx(frugal["loss"]) and ours["waits"] == 0
    assert ours["operators"] > 1000 and ours["seconds"]["median"] > 0 and ours["peak_mib"] > 20
    assert {report[key] for key in ("speedup", "memory_ratio", "memory_ratio_checkpointed")} == {
        None
    }


def test_a_wrong_checkout_and_unequal_losses_are_refused(tmp_path):
    assert "give a checkout of" in refusal("bench", "moge", "--reference", tmp_path)
    with pytest.raises(UserError, match="losses differ"):
        require_same_loss({"ours": 1.0, "authors": 1.001}, 1e-4)


def test_the_counters_count():
    matrix = torch.ones(8, 8)
    with counted() as figures:
        (matrix @ matrix).sum().item()
    assert figures == {"operators": 3, "waits": 1, "gflop": 2 * 8**3 / 1e9}
    with LiveTensors() as live:
        kept = torch.ones(100)
        for _ in range(3):
            torch.ones(50).view(5, 10)
    assert (live.now, live.peak) == (kept.nbytes, 600)

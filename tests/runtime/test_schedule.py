import numpy as np
import pytest
import torch

from common import Schedule
from tests.support.paths import GOLDEN


def test_the_default_is_the_authors_rate_at_the_last_step_of_each_epoch():
    golden = np.load(GOLDEN / "crestereo" / "schedule.npz")
    rates = [4e-4 * Schedule()(500 * epoch, 300_000, 500) for epoch in golden["epoch"]]
    np.testing.assert_allclose(rates, golden["lr"], rtol=1e-9)


@pytest.mark.parametrize(("steps", "pct_start"), [(100, 0.3), (37, 0.25)])
def test_one_cycle_is_torchs(steps, pct_start):
    options = {"pct_start": pct_start, "div_factor": 10}
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, steps, **options)
    for step in range(1, steps + 1):
        ours = Schedule("one_cycle", **options)(step, steps, 1)
        assert ours == pytest.approx(theirs.get_last_lr()[0], rel=1e-9)
        optimizer.step()
        theirs.step()


def test_steps_fall_after_their_epochs():
    schedule = Schedule("steps", milestones=[1, -2], factor=0.1)
    rates = [schedule(step, 8, 2) for step in range(1, 9)]
    assert rates == pytest.approx([1, 1, 0.1, 0.1, 0.1, 0.1, 0.01, 0.01])


def test_no_warmup_and_no_decay_is_a_constant():
    assert {Schedule(warmup=0, decay_from=1)(step, 10, 5) for step in range(1, 11)} == {1}

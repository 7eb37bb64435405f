from collections import Counter

import numpy as np
import pytest

from common import Mixture
from tests.support.toy import Points


def test_any_mixture_keeps_its_shares_and_each_source_goes_through_whole_passes():
    rng = np.random.default_rng(0)
    for _ in range(20):
        count = int(rng.integers(1, 5))
        sizes, weights = rng.integers(1, 30, count), rng.integers(1, 40, count) / 10
        mixture = Mixture([Points(int(n), "", w) for n, w in zip(sizes, weights, strict=True)], 0)
        stream = [mixture.locate(position) for position in range(600)]
        for number, size in enumerate(sizes):
            drawn = [index for source, index in stream if source == number]
            assert len(drawn) == pytest.approx(600 * weights[number] / weights.sum(), abs=count)
            for lap in range(len(drawn) // size):
                assert sorted(drawn[lap * size : (lap + 1) * size]) == list(range(size))


def test_without_weights_one_pass_holds_every_sample_once():
    mixture = Mixture([Points(7), Points(3), Points(12)], 0)
    assert set(Counter(mixture.locate(position) for position in range(22)).values()) == {1}


def test_a_sample_depends_on_seed_and_position_alone():
    def stream(seed, positions):
        mixture = Mixture([Points(5), Points(9)], seed)
        return {position: mixture.draw(position)[0].x.tobytes() for position in positions}

    assert stream(0, range(60)) == stream(0, reversed(range(60)))
    assert len(set(stream(0, range(60)).values())) == 60  # augmented anew in every pass
    assert not set(stream(0, range(60)).values()) & set(stream(1, range(60)).values())


def test_each_pass_has_its_own_order():
    mixture = Mixture([Points(20)], 0)
    assert [mixture.locate(n) for n in range(20)] != [mixture.locate(n) for n in range(20, 40)]

"""SyncBatchNorm on two ranks. The checks themselves are in batchnorm_ranks.py."""

import pytest

from tests.support.launch import launch


def on_two_ranks(check, device):
    words = ("-m", "tests.runtime.batchnorm_ranks", check, device)
    assert launch(*words, processes=2, gpu=device == "cuda").count("agrees") == 2


def test_two_ranks_normalise_as_one_with_a_collective_each_way(device):
    on_two_ranks("eager", device)


def test_the_fused_path_gives_its_kernels_the_right_tensors():
    on_two_ranks("stand-ins", "cpu")


@pytest.mark.slow
def test_batchnorm_compiles_to_one_graph_and_counts_a_recomputed_batch_once(device):
    on_two_ranks("compiled", device)

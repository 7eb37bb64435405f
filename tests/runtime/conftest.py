import pytest

from tests.support.toy_runs import train


@pytest.fixture
def whole(tmp_path):
    return train(tmp_path / "whole")


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"

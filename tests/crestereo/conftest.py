import pytest
import torch

from methods.crestereo import load
from tests.golden.fill import filled_state_dict
from tests.support.paths import GOLDEN


@pytest.fixture(scope="session")
def authors_tensors():
    return filled_state_dict(GOLDEN / "crestereo" / "crestereo_eth3d.json")


@pytest.fixture(scope="session")
def authors_file(authors_tensors, tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / "crestereo_eth3d.pth"
    torch.save(authors_tensors, path)
    return path


@pytest.fixture
def model(authors_file):
    return load(authors_file)

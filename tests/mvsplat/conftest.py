import pytest
import torch

from methods.mvsplat.lpips import load_lpips
from tests.golden.fill import filled_state_dict
from tests.support.paths import GOLDEN


@pytest.fixture(scope="session")
def authors_file(tmp_path_factory):
    """A file as the authors publish them, for a manifest's name."""
    folder = tmp_path_factory.mktemp("published")

    def write(name):
        if not (path := folder / f"{name}.ckpt").exists():
            torch.save({"state_dict": filled_state_dict(GOLDEN / "mvsplat" / f"{name}.json")}, path)
        return path

    return write


@pytest.fixture(scope="session")
def lpips(authors_file):
    return load_lpips([authors_file("lpips_vgg")] * 2, "cpu")

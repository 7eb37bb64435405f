import pytest
import torch

from tests.golden.fill import filled_state_dict
from tests.support.paths import GOLDEN


@pytest.fixture(scope="session")
def authors_file(tmp_path_factory):
    """A file of the authors' tensors, for a manifest's name. The shapes tell the variant."""
    folder = tmp_path_factory.mktemp("published")

    def write(name):
        if not (path := folder / f"{name}.pt").exists():
            torch.save({"model": filled_state_dict(GOLDEN / "moge" / f"{name}.json")}, path)
        return path

    return write

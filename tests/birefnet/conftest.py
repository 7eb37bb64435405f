import pytest
import torch

from tests.golden.fill import filled_state_dict
from tests.support.paths import GOLDEN


@pytest.fixture(scope="session")
def authors_file(tmp_path_factory):
    """A file as the authors publish them, for the names of one or more manifests."""
    folder = tmp_path_factory.mktemp("published")

    def write(*names):
        if not (path := folder / f"{'+'.join(names)}.pth").exists():
            parts = (filled_state_dict(GOLDEN / "birefnet" / f"{name}.json") for name in names)
            torch.save({key: value for part in parts for key, value in part.items()}, path)
        return path

    return write

"""Published weights, fetched once."""

import http.client
import uuid
from pathlib import Path

import huggingface_hub
import torch

from common import UserError
from common.files import read_torch_file


def download(name: str, url: str) -> Path:
    """The file in the cache. `url` is a web address, or hf://[spaces/]owner/repository/file."""
    if url.startswith("hf://"):
        return _download_from_hub(name, url.removeprefix("hf://"))
    path = Path(torch.hub.get_dir()) / "checkpoints" / f"{name}.pth"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unchecked = path.with_name(f".{name}.{uuid.uuid4().hex}")  # other ranks may download too
        try:
            torch.hub.download_url_to_file(url, str(unchecked))
            read_torch_file(unchecked)
            unchecked.replace(path)
        except (OSError, http.client.HTTPException, UserError) as error:
            unchecked.unlink(missing_ok=True)  # a quota page must not stay in the cache
            raise UserError(
                f"could not download {name} from {url} ({error}); "
                "fetch it yourself and give its path"
            ) from None
    return path


def _download_from_hub(name: str, address: str) -> Path:
    kind = "space" if address.startswith("spaces/") else "model"
    owner, repository, file = address.removeprefix("spaces/").split("/", 2)
    try:
        return Path(huggingface_hub.hf_hub_download(f"{owner}/{repository}", file, repo_type=kind))
    except Exception as error:  # its HTTP client's own kinds, which change between versions
        raise UserError(
            f"could not download {name} from huggingface.co/{address} "
            f"({type(error).__name__}); fetch it yourself and give its path"
        ) from None

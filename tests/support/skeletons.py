"""Checkpoints of past format versions, kept without their tensors' values, which are rebuilt.

For a new version, and never again for an old one: python -m tests.support.skeletons
"""

import gzip
import json
import tempfile
from pathlib import Path

import torch

from common.files import FORMAT_VERSION
from tests.support.folders import checkpoint
from tests.support.launch import call
from tests.support.methods import few_steps
from tests.support.paths import METHODS, ROOT


def skeleton_file(version, method):
    return ROOT / "tests" / "formats" / f"{version}-{method}.json.gz"


def stripped(value):
    """As JSON, with what JSON would lose: tuples, and keys that are numbers."""
    if torch.is_tensor(value):
        return {"tensor": [list(value.shape), str(value.dtype)[6:], value.float().mean().item()]}
    if isinstance(value, dict):
        return {"dict": [[key, stripped(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {type(value).__name__: list(map(stripped, value))}
    return value


def rebuilt(value):
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        shape, dtype, mean = content
        spread = 1 + torch.rand(shape) if shape else torch.ones(())  # signs and counters stay
        return (mean * spread).to(getattr(torch, dtype))
    if kind == "dict":
        return {key: rebuilt(item) for key, item in content}
    return {"list": list, "tuple": tuple}[kind](map(rebuilt, content))


def old_checkpoint(version, method):
    return rebuilt(json.loads(gzip.decompress(skeleton_file(version, method).read_bytes())))


if __name__ == "__main__":
    for name in METHODS:
        with tempfile.TemporaryDirectory() as folder:
            call(f"train_{name}", *few_steps(name, folder, "stop_after_steps=2", "device=cpu"))
            saved = checkpoint(Path(folder))
        saved["config"]["log_dir"] = "run"
        with skeleton_file(FORMAT_VERSION, name).open("xb") as file:
            file.write(gzip.compress(json.dumps(stripped(saved)).encode(), mtime=0))

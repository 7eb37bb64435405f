"""WEIGHTS in every form: our checkpoints, run folders, authors' files and published names."""

import io
import json
import pickle
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from common import Run, UserError, logger
from common.files import atomic_write, read_bytes, read_torch_file
from common.processes import ranks_on_node
from common.resume import newest_checkpoint
from common.typed import convert, nearest
from methods.tools.downloads import download


class Weights(NamedTuple):
    path: Path
    tensors: dict[str, Tensor]
    config: dict[str, Any]  # of the run that trained them; empty for an authors' file
    others: dict[str, Any]  # what an authors' file says of its network


def open_weights(name: str | Path, published: dict[str, str], ema: bool = True) -> Weights:
    """`published` maps a model's name to its address. A run folder stands for its best.pth.

    Of a checkpoint with averaged weights, `ema` takes those.
    """
    path = Path(name).expanduser()
    if path.is_dir():
        files = [path / folder / f for folder in ("models", "") for f in ("best.pth", "latest.pth")]
        files += [path / "model.safetensors", path / "model.pt"]  # a copy of a Hugging Face repo
        if not (found := [file for file in files if file.is_file()]):
            raise UserError(f"{path} has no models/best.pth or models/latest.pth")
        path = found[0]
    elif not path.exists():
        known = next((known for known in published if known.lower() == str(name).lower()), None)
        if known is None:
            hint = nearest(str(name), published) or f"; published models: {', '.join(published)}"
            raise UserError(f"there is no weights file or run folder {name}{hint}")
        path = download(known, published[known])

    content = _read_by_suffix(path)
    if path.name == "best.pth" and content.get("iters") == 0:
        logger.warning(f"{path} is from step 0: no later score was better. latest.pth is the last")
    keys = ("ema", "state_dict", "model")[not ema :]
    stored = next((content[key] for key in keys if isinstance(content.get(key), dict)), content)
    tensors = {
        str(key).removeprefix("_orig_mod.").removeprefix("module."): torch.as_tensor(value)
        for key, value in stored.items()
        if isinstance(value, Tensor | np.ndarray)
    }
    if not tensors:
        raise UserError(f"{path} holds no tensors, at its top or under 'state_dict'")
    config = content.get("config", {}) if "format_version" in content else {}
    return Weights(
        path, tensors, config, {k: content[k] for k in content.keys() & {"model_config"}}
    )


def starting_keys(run: Run | None, read: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    """What `read` says of the WEIGHTS that a run will start from, before its model is built."""
    if run is None:
        return {}
    return run.processes.on_main(lambda: read(name) if (name := _starting_weights(run)) else {})


def _starting_weights(run: Run) -> str | None:
    loadmodel, (saved, state) = run.cfg.loadmodel, newest_checkpoint(run.folder / "models")
    own = loadmodel in (None, "latest") or str(loadmodel).isdecimal()
    if saved and (own or loadmodel == state.get("config", {}).get("loadmodel")):
        return str(saved)
    return run.cfg.pretrained if own else loadmodel


def fill_null_keys(cfg: Any, *layers: dict[str, Any]) -> None:
    """Each null key of `cfg` takes its value from the first of these that has one."""
    for values in layers:
        missing = {key: value for key, value in values.items() if vars(cfg)[key] is None}
        vars(cfg).update(vars(convert(type(cfg), missing, current=cfg)))


def require_same_keys(weights: Weights, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """One line in place of a wall of mismatched shapes."""
    for key, found in stored.items():
        if found not in (None, wanted[key]):
            raise UserError(
                f"{weights.path} has {key}={found}, not {wanted[key]}; set {key}=null, or "
                "strict_load=false to train from the part that fits"
            )


def load_into(model: nn.Module, weights: Weights, strict: bool = True) -> None:
    """A mismatch is an error; without `strict` what fits is loaded and the rest is reported."""
    wanted, given = model.state_dict(), weights.tensors
    fitting = {k: v for k, v in given.items() if k in wanted and v.shape == wanted[k].shape}
    left_out = {
        "missing": [name for name in wanted if name not in given],
        "misshapen": [name for name in given if name in wanted and name not in fitting],
        "unexpected": [name for name in given if name not in wanted],
    }
    summary = f"{len(fitting)} tensors loaded" + "".join(
        f", {len(names)} {kind} ({', '.join(names[:6])}{', ...' * (len(names) > 6)})"
        for kind, names in left_out.items()
        if names
    )
    if not fitting or (strict and any(left_out.values())):
        remedy = "; to train from the part that fits, set strict_load=false" if fitting else ""
        summary = summary.replace("loaded", "fit", 1)
        raise UserError(f"{weights.path} is not a {type(model).__name__}: {summary}{remedy}")
    model.load_state_dict(fitting, strict=False)
    logger.info(f"Weights from {weights.path}: {summary}")


def export_weights(
    tensors: dict[str, Tensor], source: Weights, form: str, path: Path, beside: Any = None
) -> None:
    """'safetensors' holds the run's config too. 'authors' is a bare state dict, or where the
    method gives entries to go `beside` it, a dict with the tensors under "model"."""
    if path.exists() and path.samefile(source.path):
        raise UserError(f"{path} is the input; give another --out")
    tensors = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
    with atomic_write(path) as file:
        if form == "safetensors":
            file.write(safetensors.torch.save(tensors, {"config": json.dumps(source.config)}))
        else:
            torch.save(tensors if beside is None else {"model": tensors, **beside}, file)
    logger.info(f"Wrote {path}")


def name_lost_settings(form: str, now: dict[str, Any], usual: dict[str, Any]) -> None:
    """After an export. A bare state dict is opened with the `usual` values of these keys."""
    compact = {key: json.dumps(value, separators=(",", ":")) for key, value in now.items()}
    lost = [f"{key}={compact[key]}" for key in now if now[key] != usual[key]]
    if lost and form == "authors":
        logger.warning(
            "This format keeps no settings. For the same results export to .safetensors, or give "
            f"predict and evaluate: {shlex.join(lost)}"
        )


def _read_by_suffix(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".safetensors":
        return _read_safetensors(path)
    if path.suffix.lower() == ".mge":
        return _read_pickled_arrays(path)
    return read_torch_file(path, mmap=ranks_on_node() > 1)  # a node's ranks share one copy


def _read_safetensors(path: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            config = json.loads((file.metadata() or {}).get("config", "{}"))
        tensors = safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, ValueError, RecursionError):
        raise UserError(f"{path} is cut short or damaged; use another copy") from None
    return {"state_dict": tensors, "config": config, "format_version": 1}


class _ArrayUnpickler(pickle.Unpickler):
    """Rebuilds NumPy arrays and plain containers, and refuses everything else."""

    ALLOWED = frozenset(
        [("collections", "OrderedDict"), ("numpy", "dtype"), ("numpy", "ndarray")]
        + [("numpy._core.multiarray", name) for name in ("_reconstruct", "scalar")]
        + [("numpy._core.numeric", "_frombuffer"), ("_codecs", "encode")]
    )

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never run")
        return super().find_class(module, name)


def _read_pickled_arrays(path: Path) -> dict[str, Any]:
    """A MegEngine checkpoint."""
    raw = read_bytes(path)
    try:
        return dict(_ArrayUnpickler(io.BytesIO(raw)).load())
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f"{path} is not a whole file of plain arrays: {error}") from None

"""Where a run starts: its own latest checkpoint, `loadmodel`, `pretrained`, or nothing."""

import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import torch

from common.errors import UserError
from common.files import Damaged, atomic_write, read_torch_file
from common.run import Run, logger
from common.typed import to_plain


class Origin(NamedTuple):
    path: Path | None = None
    state: dict[str, Any] | None = None  # a checkpoint to continue from
    own: bool = False  # whether that is this run folder's newest
    weights: str | None = None  # or else weights to start from at step 0
    best: dict[str, Any] | None = None  # what this folder's best.pth scored


def epoch_files(models: Path) -> dict[int, Path]:
    """epoch-N.pth by N, oldest first."""
    matches = (re.fullmatch(r"epoch-(\d+)\.pth", path.name) for path in models.glob("epoch-*"))
    return dict(sorted((int(match[1]), models / match[0]) for match in matches if match))


def newest_checkpoint(models: Path) -> tuple[Path | None, dict[str, Any]]:
    """The newest whole one. If there is one, the damaged ones that outranked it are set aside."""
    latest, best = models / "latest.pth", models / "best.pth"
    whole, damaged = dict[Path, Any](), {}
    for path in filter(Path.exists, [latest, *reversed(epoch_files(models).values()), best]):
        if latest in whole or (whole and path != best):  # only best.pth may be newer than an epoch
            continue
        try:
            whole[path] = read_torch_file(path, mmap=True)
        except Damaged as error:
            damaged[path] = error
    newest = max(whole, key=lambda path: whole[path].get("iters", 0), default=None)
    for path, cause in damaged.items():
        if not newest:
            raise UserError(f"{cause}, or another log_dir: this one has no whole checkpoint")
        aside = path.rename(f"{path}.damaged-{path.stat().st_ctime_ns}")
        logger.warning(f"{path} is damaged, and is set aside as {aside.name}; using {newest.name}")
    if newest and latest in damaged:
        with atomic_write(latest) as file, newest.open("rb") as source:
            shutil.copyfileobj(source, file)
    return newest, whole[newest] if newest else {}


def find_origin(run: Run, model_name: str) -> Origin:
    cfg, models = run.cfg, run.folder / "models"
    newest, own = newest_checkpoint(models)
    if newest:
        _require_resumable(own, newest, model_name)
        if cfg.loadmodel in (None, "latest", own.get("config", {}).get("loadmodel")):
            _compare_settings(run, own, newest)
            return Origin(newest, own, own=True, best=_comparable_best(run, own))
    if cfg.loadmodel is None:
        return Origin(weights=cfg.pretrained)
    path = Path(cfg.loadmodel).expanduser()
    if cfg.loadmodel == "latest" or cfg.loadmodel.isdecimal():
        path = models / ("latest.pth" if path.name == "latest" else f"epoch-{int(path.name)}.pth")
        if not path.exists():
            there = ", ".join(map(str, epoch_files(models))) or "none"
            raise UserError(f"loadmodel: {path} does not exist; saved epochs: {there}")
    elif path.is_dir():
        path = (path / "models" if (path / "models").is_dir() else path) / "latest.pth"
    elif not path.exists() or path.suffix.lower() in (".safetensors", ".mge"):
        return Origin(weights=cfg.loadmodel)
    if "optim_state_dict" not in (state := read_torch_file(path, mmap=True)):
        return Origin(weights=str(path))
    _require_resumable(state, path, model_name)
    best = _comparable_best(run, own)
    return Origin(path, state, best=best and {**best, "since": 0})  # patience starts anew


def _require_resumable(state: dict[str, Any], path: Path, model_name: str) -> None:
    if missing := {"state_dict", "optim_state_dict", "epoch", "iters"} - state.keys():
        remedy = "To start from its weights, give it as pretrained=, with another log_dir"
        raise UserError(f"{path} cannot be resumed: it has no {min(missing)}. {remedy}")
    if state.get("model", model_name) != model_name:
        raise UserError(f"{path} belongs to a {state['model']} run; use another file or log_dir")


def _compare_settings(run: Run, state: dict[str, Any], path: Path) -> None:
    now, before = to_plain(run.cfg), state.get("config", {})
    for key in (key for key in now if key in before and before[key] != now[key]):
        fixed = key in ("pretrained", "minibatch_per_epoch")
        if fixed and now[key] not in (None, state["epoch_size"]):
            raise UserError(f"{path} has {key}={before[key]}, not {now[key]}; use another log_dir")
        logger.info(f"Changed since the checkpoint: {key}: {before[key]} -> {now[key]}")
    if state.get("batch_size", run.total_batch) != run.total_batch:
        logger.warning(f"The total batch was {state['batch_size']} and is now {run.total_batch}")


def _comparable_best(run: Run, state: dict[str, Any]) -> dict[str, Any] | None:
    """A score on other validation data is no mark to beat."""
    configs = state.get("config", {}), to_plain(run.cfg)
    before, now = (c.get("validation_data_path") or c.get("training_data_path") for c in configs)
    return state.get("best") if before == now else None


def restore_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Take the moments and last rates. Scales, decay and `fused` stay as this run has set them."""
    groups, before = optimizer.state_dict()["param_groups"], saved["param_groups"]
    if [group["params"] for group in groups] != [group["params"] for group in before]:
        raise ValueError("its optimiser has other parameter groups")
    groups = [{**group, "lr": old["lr"]} for group, old in zip(groups, before, strict=True)]
    optimizer.load_state_dict({"state": saved["state"], "param_groups": groups})
    for parameter, moments in optimizer.state.items():
        for name, moment in moments.items():
            if not torch.is_tensor(moment) or moment.dim() == 0:
                continue
            # Fused kernels need equal memory layouts.
            if moment.shape != parameter.shape or moment.stride() != parameter.stride():
                moments[name] = torch.empty_like(parameter).copy_(moment.view_as(parameter))

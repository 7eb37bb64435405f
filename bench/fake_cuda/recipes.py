"""A recipe's settings, with the network that its `pretrained` names, and without the download."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from bench.script import settings
from common import UserError
from methods.birefnet.published import RELEASES

VIT_SIZES = {"s": "small", "b": "base", "l": "large"}


def load_recipe(words: Sequence[str]) -> tuple[str, Any]:
    """The method and its config. `words`: 'method/recipe.yaml' in cfgs/, then key=value."""
    method = words[0].partition("/")[0]
    cfg = settings(method, words)
    if cfg.pretrained:
        for key, value in IMPLIED_KEYS[method](cfg.pretrained).items():
            if getattr(cfg, key) is None:
                setattr(cfg, key, value)
        cfg.pretrained = None
    return method, cfg


def autocast(cfg: Any) -> torch.autocast:
    """As on a card that has bf16."""
    dtype = torch.float16 if cfg.mixed_precision == "fp16" else torch.bfloat16
    return torch.autocast("cuda", dtype, enabled=bool(cfg.mixed_precision))


def _parse(pattern: str, name: str) -> re.Match[str]:
    match = re.search(pattern, name)
    if match is None:
        raise UserError(
            f"the name '{name}' does not tell which network it is; "
            "give pretrained=null and the network's keys"
        )
    return match


def _vit_size(name: str) -> str:
    letter = _parse(r"(?:vit|dinov2-)([sbl])", name)[1]
    return VIT_SIZES[letter]


def _crestereo_keys(name: str) -> dict[str, Any]:
    return {}  # there is one network


def _zoedepth_keys(name: str) -> dict[str, Any]:
    heads = {"ZoeD_N": "softplus", "ZoeD_K": "normed", "ZoeD_NK": "routed"}
    if name in heads:
        return {"core": "beit_large", "head": heads[name]}
    if name == "dpt_beit_large_384":
        return {"core": "beit_large"}
    if name == "depth_anything_metric_depth_indoor":
        return {"core": "dinov2_large"}
    if name == "depth_anything_metric_depth_outdoor":
        return {"core": "dinov2_large", "max_depth": 80.0}
    return {"core": f"dinov2_{_vit_size(name)}"}


def _moge_keys(name: str) -> dict[str, Any]:
    keys: dict[str, Any] = {"encoder": _vit_size(name)}
    if "moge" in name:
        keys["version"] = 2 if "moge-2" in name else 1
        keys["normal_head"] = name.endswith("-normal")
    return keys


def _birefnet_keys(name: str) -> dict[str, Any]:
    release = RELEASES.get(name.removeprefix("ZhengPeng7/"))
    if release is None:
        return {"backbone": _parse(r"resnet50|swin_[a-z]+", name)[0]}
    keys: dict[str, Any] = {"backbone": "swin_tiny" if "lite" in name else "swin_large"}
    if release.size:
        keys["image_height"], keys["image_width"] = release.size
    return keys


def _mvsplat_keys(name: str) -> dict[str, Any]:
    match = _parse(r"depthsplat-gs-(small|base|large)-\w+-(\d+)x(\d+)", name)
    height, width = int(match[2]), int(match[3])
    # The models for images over 256×256 match their features at an eighth of the size.
    suffix = "" if (height, width) == (256, 256) else "_s8"
    network = f"depthsplat_{match[1]}{suffix}"
    return {"network": network, "image_height": height, "image_width": width}


IMPLIED_KEYS = {
    "birefnet": _birefnet_keys,
    "crestereo": _crestereo_keys,
    "moge": _moge_keys,
    "mvsplat": _mvsplat_keys,
    "zoedepth": _zoedepth_keys,
}

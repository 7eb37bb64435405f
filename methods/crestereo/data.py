"""From the data settings to training samples and validation sets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from common import UserError, logger
from methods.crestereo.augment import augment
from methods.crestereo.layouts import find_pairs
from methods.crestereo.pairs import BuiltinPair, PairFiles
from methods.crestereo.settings import Augmentation, StereoSettings, StereoSource
from methods.tools.sources import BUILTIN, named_sources, of_split, split_off_validation, spread
from methods.vision.images import channels_first
from methods.vision.scenes import SCENE_COUNTS, Split

Pairs = Sequence[PairFiles | BuiltinPair]


class Crop(NamedTuple):
    """One training sample as arrays; collated, a batch of tensors with a leading B."""

    left: Any  # (3, H, W), uint8 RGB
    right: Any
    disparity: Any  # (1, H, W), float32 pixels; 0 where unknown
    valid: Any  # (1, H, W), float32 loss weights in [0, 1]


class Frame(NamedTuple):
    """One whole pair to score."""

    number: Any
    left: Any  # (3, H, W), uint8 RGB
    right: Any
    disparity: Any  # (1, H, W), float32 pixels; 0 where unknown
    visible: Any  # (1, H, W), bool; all False where the dataset marks no occlusions


@dataclass
class TrainingSet:
    name: str
    pairs: Pairs
    weight: float | None
    augmentation: Augmentation
    cfg: StereoSettings

    def __len__(self) -> int:
        return len(self.pairs)

    def sample(self, index: int, rng: np.random.Generator) -> Crop:
        stored = self.pairs[index]
        pair = stored.read(mirror=rng.random() < self.augmentation.mirror and stored.can_mirror)
        pair, valid = augment(pair, self.cfg.crop, self.cfg.max_disp, self.augmentation, rng)
        return Crop(*map(channels_first, (*pair, valid)))


@dataclass
class ValidationSet:
    name: str
    pairs: Pairs

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> Frame:
        pair = self.pairs[index].read()
        visible = self.pairs[index].visible(pair)
        if visible is None:
            visible = np.zeros(pair.disparity.shape, bool)
        return Frame(index, *map(channels_first, (*pair, visible)))


def load_data(cfg: StereoSettings) -> tuple[list[TrainingSet], list[ValidationSet]]:
    """Find and try out every source, so that bad data stops the run before it starts."""
    training, held_out = [], []
    for name, source in named_sources(StereoSource, cfg.training_data_path).items():
        samples = training_set(name, source, cfg)
        if not cfg.validation_data_path and source.path == BUILTIN:
            held_out.append(ValidationSet(name, builtin_pairs("validation", cfg.crop)))
        elif not cfg.validation_data_path:
            samples.pairs, pairs = split_off_validation(samples.pairs, cfg.validation_share)
            held_out += [ValidationSet(name, pairs)] if pairs else []
        _require_labels(source, samples.pairs, cfg.max_disp / min(samples.augmentation.scale))
        training.append(samples)
    if not training:
        raise UserError("training_data_path is empty; give a folder, a list file or 'builtin'")
    validation = held_out or validation_sets(cfg)
    if not validation:
        logger.warning("Too few pairs to hold any out: validation scores the training pairs")
        validation = [ValidationSet(samples.name, samples.pairs) for samples in training]
    return training, validation


def training_set(
    name: str, source: StereoSource, cfg: StereoSettings, key: str = "training_data_path"
) -> TrainingSet:
    augmentation = replace(cfg.augment, scale=source.scale or cfg.augment.scale)
    if source.path == BUILTIN:  # just large enough to fill the crop at the smallest scale
        height, width = (math.ceil(side / min(augmentation.scale)) for side in cfg.crop)
        pairs = builtin_pairs("train", (height, width))
    else:
        pairs = _files(source, "train", key, cfg)
    return TrainingSet(name, pairs, source.weight, augmentation, cfg)


def validation_sets(cfg: StereoSettings, key: str = "validation_data_path") -> list[ValidationSet]:
    sets = []
    for name, source in named_sources(StereoSource, cfg.validation_data_path).items():
        builtin = source.path == BUILTIN
        pairs = (
            builtin_pairs("validation", cfg.crop) if builtin else _files(source, "test", key, cfg)
        )
        _require_labels(source, pairs, cfg.eval_max_disp or math.inf)
        sets.append(ValidationSet(name, pairs))
    return sets


def builtin_pairs(split: Split, size: tuple[int, int]) -> Pairs:
    return [BuiltinPair(split, number, size) for number in range(SCENE_COUNTS[split])]


def _files(source: StereoSource, usual_split: str, key: str, cfg: StereoSettings) -> Pairs:
    pairs = of_split(find_pairs(source.location(key)), source, key, usual_split)
    return [
        p._replace(label_scale=source.label_scale or p.label_scale, fallback_scale=cfg.label_scale)
        for p in pairs
    ]


def _require_labels(source: StereoSource, pairs: Pairs, limit: float) -> None:
    """Read one label of each file type, which shows a missing scale, and look for a valid one."""
    files = [pair for pair in pairs if isinstance(pair, PairFiles)]
    for pair in {
        (p.label.rpartition(".")[2], p.encoding, p.label_scale): p for p in files
    }.values():
        pair.require_scale()
    problem = None
    for index in spread(len(pairs), 200):
        try:
            disparity = pairs[index].read().disparity
        except UserError as error:
            problem = problem or error
            continue
        if ((disparity > 0) & (disparity < limit)).any():
            return
    raise problem or UserError(
        f"no label in {source.path} is valid, that is above 0 and below {limit:g} px; "
        "look at their sign, label_scale and max_disp"
    )

"""Data sources as configs name them, and the share of each that is held out for validation."""

import gc
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from common import Positive, UserError, logger
from methods.tools.packed import Packed

BUILTIN = "builtin"
MOST_HELD_OUT = 100  # samples scored per source: validation must stay cheap beside an epoch
S = TypeVar("S", bound="Source")
T = TypeVar("T", bound=Any)  # a stored sample: it has a split


@dataclass
class Source:
    path: str  # "builtin", a folder or a list file
    weight: Positive | None = None  # relative share of the training stream
    label_scale: Positive | None = None  # overrides the layout's own, and the top-level key
    name: str | None = None  # in logs and metrics; by default the path's last part
    split: Literal["train", "test", "all"] | None = None  # in a dataset that has both

    def location(self, key: str) -> Path:
        """The folder or file, absolute. `key` is the setting that named it."""
        path = Path(os.path.abspath(os.path.expanduser(self.path.replace("\\", "/"))))
        if not path.exists():
            raise UserError(
                f"{key}: {path} does not exist; give a folder, a list file or '{BUILTIN}'"
            )
        return path


def named_sources(kind: type[S], setting: str | S | Sequence[str | S] | None) -> dict[str, S]:
    """The sources of a `*_data_path` setting, under distinct names that are safe in file names."""
    if setting is None:
        return {}
    items = setting if isinstance(setting, list | tuple) else [setting]
    sources: dict[str, S] = {}
    for item in items:
        source = item if isinstance(item, kind) else kind(str(item))
        stem = source.name or os.path.basename(os.path.abspath(source.path))
        name = stem = re.sub(r"[^\w.-]", "_", stem)
        while name in sources:
            name = f"{stem}-{len(sources) + 1}" if name == stem else f"{name}_"
        sources[name] = source
    return sources


class Found(NamedTuple):
    name: str
    source: Any
    samples: Any  # a sequence of stored samples, or of built-in scenes


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Listing a million files makes no cycles, yet looking for them takes a third of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@dataclass
class Finder(Generic[S]):
    """From the `*_data_path` settings to each source's samples."""

    kind: type[S]
    stored: Callable[[S, str, str], Sequence[Any]]  # given the setting's key, and the usual split
    builtin: Callable[[S, Any], Sequence[Any]]  # given the scenes' split

    def training(self, setting: Any, key: str = "training_data_path") -> list[Found]:
        if not (found := self._find(setting, key, "train", "train")):
            raise UserError(f"{key} is empty; give a folder, a list file or '{BUILTIN}'")
        return found

    def validation(self, setting: Any, key: str = "validation_data_path") -> list[Found]:
        return self._find(setting, key, "test", "validation")

    @_no_garbage_collection()
    def for_a_run(self, cfg: Any) -> tuple[list[Found], list[Found]]:
        """Training and validation; with no validation path, a share of each source is held out."""
        training, validation = [], []
        for name, source, samples in self.training(cfg.training_data_path):
            held: Sequence[Any] = []
            if source.path == BUILTIN:
                held = self.builtin(source, "validation")
            elif not cfg.validation_data_path:
                scenes, names = [s.scene for s in samples], [s.name for s in samples]
                parts = hold_out(scenes, names, cfg.validation_share)
                samples, held = ([samples[i] for i in part] for part in parts)
                if held:
                    kept = f"{len(names) - len(samples)} of {len(names)} are held out"
                    logger.info(f"{name}: {kept} for validation, such as {held[0].name}")
            samples = samples if source.path == BUILTIN else Packed(samples)
            training.append(Found(name, source, samples))
            validation += [Found(name, source, held)] if held else []
        if cfg.validation_data_path:
            return training, self.validation(cfg.validation_data_path)
        if not validation:
            logger.warning(
                "Too few samples to hold any out: validation scores the training data, unless you "
                "give validation_data_path"
            )
        return training, validation or training

    def _find(self, setting: Any, key: str, split: str, scenes: str) -> list[Found]:
        return [
            Found(
                name,
                s,
                self.builtin(s, scenes) if s.path == BUILTIN else self.stored(s, key, split),
            )
            for name, s in named_sources(self.kind, setting).items()
        ]


def described(source_name: str, stored: Any) -> str:
    """A sample's files; where it has none or many, its name."""
    files = (getattr(stored, field, None) for field in ("left", "right", "image", "label", "mask"))
    return " + ".join(filter(None, files)) or f"{source_name}/{stored.name}"


def of_split(samples: list[T], source: Source, key: str, usual: str) -> list[T]:
    """Where a dataset has both splits, training takes the one and validation the other."""
    split = source.split or usual
    chosen = [sample for sample in samples if split in (sample.split or "train", "all")]
    if source.split and not chosen:
        raise UserError(f"{key}: {source.path} has no {split} split; drop 'split'")
    if chosen and len(chosen) < len(samples):
        logger.info(f"{source.path}: using its {split} split, {len(chosen)} of {len(samples)}")
    return chosen or samples


def hold_out(
    folders: Sequence[str], names: Sequence[str], share: float
) -> tuple[list[int], list[int]]:
    """Indices for training and for validation; a single sample is never held out.

    Whole folders go where there are several, since the frames of one folder look alike. The
    choice follows a hash of the names, so it depends on neither the seed nor the data's place.
    """
    groups = folders if len(set(folders)) > 1 else names
    sizes = Counter(groups)
    wanted = min(max(1, round(share * len(groups))), MOST_HELD_OUT)
    shuffled = sorted(sorted(sizes), key=lambda group: zlib.crc32(os.fsencode(group)))
    # A folder far larger than the share would take too much from training.
    fitting = [group for group in shuffled if sizes[group] <= 2 * max(wanted, share * len(groups))]
    held, count = set(), 0
    for group in (fitting or [min(shuffled, key=sizes.__getitem__)])[: len(sizes) - 1]:
        if count < wanted:
            held.add(group)
            count += sizes[group]
    training = [i for i, group in enumerate(groups) if group not in held]
    validation = [i for i, group in enumerate(groups) if group in held]
    return training, [validation[i] for i in spread(len(validation), MOST_HELD_OUT)]


def spread(count: int, most: int) -> list[int]:
    """At most `most` evenly spaced indices below `count`."""
    return [i * count // min(count, most) for i in range(min(count, most))]

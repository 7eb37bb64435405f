"""What a source's depth labels are like: at a glance before training, and in full for `check`."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from common import UserError
from methods.tools.checking import CHECK_PICTURES, most_common
from methods.tools.sources import spread
from methods.vision.images import size_text, write_png
from methods.vision.labels import MissingSetting
from methods.vision.pictures import depth_tiles, panel
from methods.vision.rgbd import Frame
from methods.vision.rgbd_sources import Frames

NO_LABEL = "no label is valid, that is above 0 and finite"


def known_depths(depth: np.ndarray) -> np.ndarray:
    return depth[(depth > 0) & np.isfinite(depth)]


def median_depths(count: int, read: Callable[[int], np.ndarray], enough: int) -> list[float]:
    """Of a few evenly spread frames that have labels. If none can be read, raises why."""
    medians, problem = [], None
    for index in dict.fromkeys(spread(count, enough) + spread(count, 200)):
        try:
            values = known_depths(read(index))
        except MissingSetting:
            raise
        except UserError as error:
            problem = problem or error
            continue
        medians += [float(np.median(values))] if values.size else []
        if len(medians) == enough:
            break
    if problem and not medians:
        raise problem
    return medians


class DepthSurvey:
    """Reads the frames at `indices`, and writes pictures of a few, as stored and `augmented`."""

    def __init__(
        self,
        name: str,
        frames: Frames,
        indices: list[int],
        read: Callable[[int], Frame],
        augmented: Callable[[int], np.ndarray],
        out: Path,
    ) -> None:
        self.title = f"{name}: {len(frames)} frames, of which {len(indices)} were read"
        self.layouts = Counter(frame.dataset or "own data" for frame in frames)
        self.sizes: Counter[str] = Counter()
        self.shares: list[tuple[float, float]] = []  # of each frame's pixels: labelled, sky
        self.percentiles: list[np.ndarray] = []  # 0 to 100, of each frame that has labels
        self.empty: list[str] = []
        self.unreadable: list[str] = []
        pictured = {indices[i] for i in spread(len(indices), CHECK_PICTURES)}
        for index in tqdm(indices, name, leave=False, disable=None, unit="frame"):
            try:
                frame = read(index)
            except MissingSetting:
                raise
            except UserError as error:
                self.unreadable.append(str(error))
                continue
            self._add(frames[index].name, frame)
            if index in pictured:
                write_png(out / f"{name}-{index}.png", panel(depth_tiles(*frame)))
                write_png(out / f"{name}-{index}.augmented.png", augmented(index))

    def _add(self, name: str, frame: Frame) -> None:
        values = known_depths(frame.depth)
        self.sizes[size_text(frame.image)] += 1
        self.shares.append((values.size / frame.depth.size, float(np.isinf(frame.depth).mean())))
        if values.size:
            self.percentiles.append(np.percentile(values, range(101)))
        else:
            self.empty.append(name)

    @property
    def medians(self) -> list[float]:
        return [float(row[50]) for row in self.percentiles]

    def findings(self, unit: str) -> list[str]:
        lines = [self.title, f"recognised as: {most_common(self.layouts)}"]
        if self.sizes:
            labelled, sky = np.mean(self.shares, axis=0)
            lines.append(f"sizes: {most_common(self.sizes)}")
            lines.append(f"labelled pixels: {labelled:.1%}; marked as sky: {sky:.1%}")
        if self.percentiles:
            span = f"{np.min(self.percentiles):.3g} to {np.max(self.percentiles):.3g}"
            lines.append(f"depth: {span} {unit}, median {np.median(self.medians):.3g}")
        lines += [f"no valid label: {name}" for name in self.empty]
        return lines + [f"unreadable: {reason}" for reason in self.unreadable]

    def faults(self, unit_fault: str | None) -> list[str]:
        faults = [unit_fault] if unit_fault and self.sizes else []
        if self.unreadable:
            faults.append(f"{len(self.unreadable)} frame(s) cannot be read; {self.unreadable[0]}")
        return faults

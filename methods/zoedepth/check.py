"""`check`: what training would read from each source, in numbers and pictures."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from common import UserError, logger
from methods.tools.commands import BUILTIN_CHECKED, CHECK_PICTURES, conclude_check, most_common
from methods.tools.sources import BUILTIN, spread
from methods.vision.images import channels_last, size_text, write_png
from methods.vision.pictures import depth_panel
from methods.zoedepth.augment import recolour
from methods.zoedepth.data import DepthSet, known_depths, training_sets, unit_fault
from methods.zoedepth.settings import CommandSettings, Variant


def check(cfg: CommandSettings, variant: Variant, out: Path) -> None:
    """Writes report.txt and pictures. Raises UserError if a source is unfit to train on."""
    lines, faults = [], []
    for frames in training_sets(cfg, variant, key="DATA"):
        most = BUILTIN_CHECKED if frames.source.path == BUILTIN else cfg.most_frames or len(frames)
        indices = spread(len(frames), most)
        findings, problems = _survey(frames, indices, out)
        report = [f"{frames.name}: {len(frames)} frames, of which {len(indices)} were read"]
        report += [f"  {line}" for line in findings]
        logger.info("\n".join(report))
        lines += report
        faults += [f"{frames.source.path}: {problem}" for problem in problems]
    conclude_check(lines, faults, out)


def _survey(frames: DepthSet, indices: list[int], out: Path) -> tuple[list[str], list[str]]:
    """What there is to say, and what makes the source unfit."""
    near, far = frames.depth_range
    sizes: Counter[str] = Counter()
    shares, ranges, empty, unreadable = [], [], [], []
    pictured = {indices[i] for i in spread(len(indices), CHECK_PICTURES)}
    for index in tqdm(indices, frames.name, leave=False, disable=None, unit="frame"):
        try:
            image, depth = frames.read(index)
        except UserError as error:
            unreadable.append(str(error))
            continue
        values = known_depths(depth)
        sizes[size_text(image)] += 1
        shares.append(
            np.divide([values.size, ((values > near) & (values < far)).sum()], depth.size)
        )
        if values.size:
            ranges.append(np.percentile(values, [0, 50, 100]))
        else:
            empty.append(f"no valid label: {frames.frames[index].name}")
        if index in pictured:
            write_png(out / f"{frames.name}-{index}.png", depth_panel(image, depth))
            write_png(out / f"{frames.name}-{index}.augmented.png", _augmented(frames, index))

    layouts = Counter(frame.dataset or "own data" for frame in frames.frames)
    findings, faults = [f"recognised as: {most_common(layouts)}"], []
    if sizes:
        labelled, usable = np.mean(shares, axis=0)
        findings.append(f"sizes: {most_common(sizes)}")
        findings.append(f"labelled pixels: {labelled:.1%}; in {near:g} to {far:g} m: {usable:.1%}")
        faults += filter(None, [unit_fault([median for _, median, _ in ranges], (near, far))])
    if ranges:
        least, medians, most = np.transpose(ranges)
        findings.append(
            f"depth: {least.min():.3g} to {most.max():.3g} m, median {np.median(medians):.3g}"
        )
    if unreadable:
        faults.append(f"{len(unreadable)} frame(s) cannot be read; {unreadable[0]}")
    return findings + empty + [f"unreadable: {reason}" for reason in unreadable], faults


def _augmented(frames: DepthSet, index: int) -> np.ndarray:
    sample = frames.sample(index, np.random.default_rng(index))
    image = recolour(*(torch.from_numpy(x)[None] for x in (sample.image, sample.colour)))
    return depth_panel(channels_last((255 * image[0]).round().byte()), sample.depth[0])

"""Scores over a set of samples that is spread over ranks, and over several sets."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from common import Processes, UserError, logger
from common.batches import collate, load_batches
from common.files import atomic_write
from common.processes import Interrupted
from common.workers import choose_workers
from methods.tools.modes import evaluating
from methods.tools.sources import spread
from methods.vision.images import write_png

Fractions = dict[str, tuple[Any, float]]  # metric: (numerator, denominator), each summed
PICTURES_PER_SET = 4


class Report(NamedTuple):
    metrics: dict[str, float]  # flat; with several sets, their mean beside each "<set>/<metric>"
    pictures: dict[str, np.ndarray]  # RGB; only rank 0 has them


def shard(samples: Any, processes: Processes, num_workers: int | None) -> Iterator[Any]:
    """This rank's share of a set, as batches of one; for a bad sample, its UserError.

    Shares are not padded, so each sample is scored once. Every rank must run to the end.
    """
    processes.require_same({"samples to score": len(samples)}, "give every node the same data")
    mine = range(processes.rank, len(samples), processes.count)
    workers = min(choose_workers(num_workers), len(mine) // 4)
    with closing(load_batches(partial(_alone, samples), mine, processes.device, workers)) as loaded:
        for batch, _ in loaded:
            if processes.signalled:
                break
            yield batch
    if processes.stop_requested():
        raise Interrupted


def _alone(samples: Any, index: int) -> tuple[Any, None]:
    try:
        return collate([samples[index]]), None
    except UserError as error:
        return error, None


class Tally:
    """One rank's results for one set."""

    def __init__(self, name: str, size: int) -> None:
        self.name, self.pictured = name, spread(size, PICTURES_PER_SET)
        self.scored: list[Fractions] = []
        self.skipped: list[str] = []  # for each sample that could not be scored, the reason
        self.pictures: dict[str, np.ndarray] = {}

    def readable(
        self, samples: Any, processes: Processes, num_workers: int | None
    ) -> Iterator[Any]:
        """This rank's share of the set, as batches of one. The unreadable count as skipped."""
        for batch in shard(samples, processes, num_workers):
            if isinstance(batch, UserError):
                self.skipped.append(str(batch))
            else:
                yield batch

    def report(self, processes: Processes) -> Report:
        """The whole set's results. Only rank 0 collects the samples' scores and pictures."""
        tallies: list[Tally] = processes.gather_on_main(self)
        pictures = {name: image for tally in tallies for name, image in tally.pictures.items()}
        return Report(processes.on_main(self._metrics, tallies), pictures)

    def _metrics(self, tallies: list["Tally"]) -> dict[str, float]:
        """`fsum` makes them the same for any number of ranks."""
        scored = [sample for tally in tallies for sample in tally.scored]
        skipped = [reason for tally in tallies for reason in tally.skipped]
        if not scored:
            raise UserError(f"no sample of {self.name} could be scored: {skipped[0]}")
        if skipped:
            logger.warning(f"Not scored, {len(skipped)} of {self.name}: {'; '.join(skipped[:5])}")
        metrics: dict[str, float] = {"count": len(scored), "skipped": len(skipped)}
        for name in dict.fromkeys(name for sample in scored for name in sample):
            above, below = zip(*(sample[name] for sample in scored if name in sample), strict=True)
            if np.ndim(above[0]):  # a curve over thresholds: it is averaged first
                curve = np.sum(above, axis=0) / math.fsum(below)
                metrics |= {f"max_{name}": float(curve.max()), f"mean_{name}": float(curve.mean())}
            else:
                metrics[name] = math.fsum(above) / math.fsum(below)
        return metrics


def score_sets(
    model: nn.Module,
    sets: Sequence[Any],
    score_one: Callable[[Any, Any, Tally], None],
    processes: Processes,
    num_workers: int | None,
) -> dict[str, Report]:
    """Every sample once, shared among the ranks. `score_one` gets it, its set and the tally."""
    reports = {}
    for samples in sets:
        tally = Tally(samples.name, len(samples))
        with evaluating(model):
            for sample in tally.readable(samples, processes, num_workers):
                score_one(sample, samples, tally)
        reports[samples.name] = tally.report(processes)
    return reports


def combine(reports: dict[str, Report]) -> Report:
    """Counts add up; a metric is the mean over the sets that have it."""
    pictures = {name: image for r in reports.values() for name, image in r.pictures.items()}
    metrics: dict[str, float] = {}
    for name in dict.fromkeys(name for report in reports.values() for name in report.metrics):
        values = [report.metrics[name] for report in reports.values() if name in report.metrics]
        metrics[name] = (
            sum(values) if name in ("count", "skipped", "left_out") else sum(values) / len(values)
        )
    for set_name, report in reports.items() if len(reports) > 1 else ():
        metrics |= {f"{set_name}/{name}": value for name, value in report.metrics.items()}
    return Report(metrics, pictures)


def table(metrics: dict[str, float]) -> str:
    """A row for each metric, and a column for each set."""
    sets = list(dict.fromkeys(name.rpartition("/")[0] for name in metrics))
    rows = [["", *(name or "all" for name in sets)]]
    for metric in (name for name in metrics if "/" not in name):
        values = (metrics.get(f"{name}/{metric}" if name else metric) for name in sets)
        rows.append([metric, *("-" if value is None else f"{value:.5g}" for value in values)])
    widths = [max(len(row[column]) for row in rows) + 2 for column in range(len(rows[0]))]
    return "\n".join("".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def write_report(report: Report, folder: Path, processes: Processes) -> None:
    """For `evaluate`: the table, metrics.json and the pictures."""
    if not processes.is_main:
        return
    print(table(report.metrics))
    finite = {k: value if math.isfinite(value) else None for k, value in report.metrics.items()}
    with atomic_write(folder / "metrics.json") as file:
        file.write(json.dumps(finite, indent=1).encode() + b"\n")
    for name, picture in report.pictures.items():
        write_png(folder / "pictures" / f"{name}.png", picture)
    logger.info(f"Wrote {folder / 'metrics.json'}, and pictures")

"""What every `predict` shares: its progress, and outliving a bad input."""

import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from common import UserError, logger
from methods.vision.finding import input_files, without_labels
from methods.vision.images import IMAGE_SUFFIXES, read_image

T = TypeVar("T")


def report_failed_inputs(problems: list[str], inputs: int) -> None:
    """At the end: a bad input must not cost the others their results."""
    if problems:
        reasons = "\n".join(list(dict.fromkeys(problems))[:10])
        raise UserError(f"no result for {len(problems)} of {inputs} input(s):\n{reasons}")


def with_progress(items: Collection[T]) -> Iterator[T]:
    """A bar on a terminal, and elsewhere a line for each hundred."""
    with (
        tqdm(items, disable=None, leave=False, file=sys.stdout) as bar,
        logging_redirect_tqdm([logger]),
    ):
        for done, item in enumerate(bar):
            if bar.disable and done and done % 100 == 0:
                logger.info(f"{done} of {len(items)} done")
            yield item


def readable_images(
    inputs: Sequence[str], label_folders: Collection[str] = ("depth",)
) -> Iterator[tuple[str, np.ndarray]]:
    """Each image with the name for its results. Bad files are raised at the end."""
    files, problems = without_labels(input_files(inputs, IMAGE_SUFFIXES), label_folders), []
    for stem, file in with_progress(files.items()):
        try:
            image = read_image(Path(file))
        except UserError as error:
            problems.append(str(error))
        else:
            yield stem, image
    report_failed_inputs(problems, len(files))

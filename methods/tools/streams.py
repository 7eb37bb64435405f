"""Training streams in which all of a step's samples share a choice, such as their size."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from common import Mixture, Run
from common.batches import generator

SIZE = 4  # a purpose of random numbers, beside the mixture's own


class SteppedMixture(Mixture):
    """It knows each position's step, also in loaders that read ahead."""

    def __init__(self, sources: Sequence[Any], seed: int, total_batch: int) -> None:
        super().__init__(sources, seed)
        self.total_batch, self.shift, self.steps = total_batch, 0, 1

    def follow(self, run: Run, done: int) -> None:
        """Before the first batch. The stream goes on where it was, even with another batch size."""
        self.shift, self.steps = done * self.total_batch - run.samples_seen, run.steps

    def steps_before(self, position: int) -> int:
        return (position + self.shift) // self.total_batch


class SizedMixture(SteppedMixture):
    """Its sources' `sample` takes a (height, width) too."""

    def __init__(
        self,
        sources: Sequence[Any],
        seed: int,
        total_batch: int,
        draw_size: Callable[[np.random.Generator], tuple[int, int]],
    ) -> None:
        super().__init__(sources, seed, total_batch)
        self.draw_size = draw_size

    def read(self, source: Any, index: int, position: int, rng: np.random.Generator) -> Any:
        size = self.draw_size(generator(self.seed, SIZE, self.steps_before(position)))
        return source.sample(index, rng, size)

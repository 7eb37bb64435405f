"""A training stream whose image size changes from step to step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from common import Mixture
from common.batches import generator

SIZE = 4  # a purpose of random numbers, beside the mixture's own


class SizedMixture(Mixture):
    """Its sources' `sample` takes a (height, width) too. All of a step's samples share one."""

    def __init__(
        self,
        sources: Sequence[Any],
        seed: int,
        total_batch: int,
        draw_size: Callable[[np.random.Generator], tuple[int, int]],
    ) -> None:
        super().__init__(sources, seed)
        self.total_batch, self.draw_size = total_batch, draw_size

    def read(self, source: Any, index: int, position: int, rng: np.random.Generator) -> Any:
        size = self.draw_size(generator(self.seed, SIZE, position // self.total_batch))
        return source.sample(index, rng, size)

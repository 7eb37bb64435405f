"""Which sample stands at each position of the training stream: a function of (seed, position).

Position p is the same sample, augmented the same way, for any number of processes or workers.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

ORDER, AUGMENTATION, MODEL = 1, 2, 3  # the purposes that random numbers serve


def generator(seed: int, purpose: int, major: int, minor: int = 0) -> np.random.Generator:
    """NumPy pads short keys with zeros, so all keys have one length and each use its own tag."""
    return np.random.default_rng([seed, purpose, major, minor])


class Mixture:
    """Interleaves sources by weight; each goes through its own samples in shuffled passes.

    A source has a `name`, a `weight`, a length, and `sample(index, rng)` for a NamedTuple.
    With no weights a source's share is its size. Otherwise a missing weight counts as 1.
    """

    def __init__(self, sources: Sequence[Any], seed: int) -> None:
        self.sources, self.seed = sources, seed
        weighted = any(source.weight is not None for source in sources)
        self.weights = [Fraction(str(s.weight or 1) if weighted else len(s)) for s in sources]
        self._orders: dict[int, tuple[int, np.ndarray]] = {}  # source: its pass and permutation

    def __len__(self) -> int:
        return sum(len(source) for source in self.sources)

    def locate(self, position: int) -> tuple[int, int]:
        """The source at this position, and the sample's index in it."""
        for number, weight in enumerate(self.weights):
            # This source takes evenly spaced positions, and the later ones share what is left.
            share = weight / sum(self.weights[number:])
            taken = math.floor(position * share)
            if math.floor((position + 1) * share) > taken:
                break
            position -= taken
        size = len(self.sources[number])
        lap, place = divmod(taken, size)
        if number not in self._orders or self._orders[number][0] != lap:
            order = generator(self.seed, ORDER, lap, number).permutation(size)
            self._orders[number] = lap, order
        return number, int(self._orders[number][1][place])

    def __getitem__(self, position: int) -> Any:
        number, index = self.locate(position)
        return self.sources[number].sample(index, generator(self.seed, AUGMENTATION, position))

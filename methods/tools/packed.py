"""A list that loader workers can read without copying it."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

BLOCK = 32  # items; a block is unpacked in some tens of microseconds


class Packed(Sequence[Any]):
    """A forked worker copies each page on which it touches a Python object, so over an epoch a
    plain list of samples is copied into every worker. Here they are bytes in one buffer."""

    def __init__(self, items: Sequence[Any]) -> None:
        blocks = [pickle.dumps(items[n : n + BLOCK]) for n in range(0, len(items), BLOCK)]
        self.ends = np.cumsum([0, *map(len, blocks)])
        self.buffer, self.length = b"".join(blocks), len(items)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[n] for n in range(self.length)[index]]
        block, place = divmod(range(self.length)[index], BLOCK)
        return self._block(block)[place]

    def __iter__(self) -> Iterator[Any]:
        return (item for block in range(len(self.ends) - 1) for item in self._block(block))

    def _block(self, number: int) -> list[Any]:
        return pickle.loads(self.buffer[self.ends[number] : self.ends[number + 1]])  # our own bytes

"""The batch stream: a function of (seed, position), for any number of processes or workers."""

import math
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import DataLoader
from torch.utils.data._utils import collate as torch_collate

from common.errors import UserError
from common.run import Run
from common.workers import batches_ahead, choose_workers

ORDER, AUGMENTATION, MODEL, SUBSTITUTE = 1, 2, 3, 9  # the purposes that random numbers serve


def generator(seed: int, purpose: int, major: int, minor: int = 0) -> np.random.Generator:
    """NumPy pads short keys with zeros, so all keys have one length and each use its own tag."""
    return np.random.default_rng([seed, purpose, major, minor])


class Mixture:
    """Interleaves sources by weight; each goes through its own samples in shuffled passes.

    A source has a `name`, a `weight`, a length, and `sample(index, rng)` for a NamedTuple, a
    dict or a nest of them. Its `describe(index)`, if it has one, names a sample's files in the log.
    """

    def __init__(self, sources: Sequence[Any], seed: int) -> None:
        self.sources, self.seed = sources, seed
        weighted = any(source.weight for source in sources)  # else a share is a size
        self.weights = [Fraction(str(s.weight or 1) if weighted else len(s)) for s in sources]
        self._orders: dict[int, tuple[int, np.ndarray]] = {}  # source: its pass and permutation

    def __len__(self) -> int:
        return sum(map(len, self.sources))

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

    def read(self, source: Any, index: int, position: int, rng: np.random.Generator) -> Any:
        return source.sample(index, rng)

    def draw(self, position: int) -> tuple[Any, tuple[int, str, list[str]]]:
        """The sample; and its source, its name, and the faults of those that it stands in for."""
        (number, index), faults = self.locate(position), list[str]()
        source, rng = self.sources[number], generator(self.seed, AUGMENTATION, position)
        for attempt in range(30):
            name = source.describe(index) if hasattr(source, "describe") else f"sample {index}"
            try:
                return self.read(source, index, position, rng), (number, name, faults)
            except UserError as error:
                faults.append(str(error))
                rng = generator(self.seed, SUBSTITUTE, position, attempt)
                index = int(rng.integers(len(source)))
        raise UserError(f"none of 30 samples of {source.name} could be read: {faults[0]}")


def train_batches(mixture: Mixture, run: Run) -> Iterator[Any]:
    """This rank's batches, on the device, from `run.samples_seen` to the end of time."""
    size = run.batch_size
    stride = size * run.processes.count
    starts = range(run.samples_seen + run.processes.rank * size, 2**62, stride)
    loaded = load_batches(partial(_read, mixture, size), starts, run.device, run.num_workers)
    run.cleanup.enter_context(closing(loaded))
    for start in starts:
        asked = time.perf_counter()
        batch, notes = next(loaded)
        run.data_seconds += time.perf_counter() - asked
        if isinstance(batch, UserError):
            raise batch
        # Dropout, too, then depends on the position alone: no generator state needs saving.
        torch.manual_seed(generator(run.cfg.seed, MODEL, start).integers(2**32))
        run.samples_seen += stride
        run.notes.append(notes)
        if run.cuda_graphs:  # the last pass's outputs may now be overwritten
            torch.compiler.cudagraph_mark_step_begin()
        yield batch


def _read(mixture: Mixture, size: int, start: int) -> tuple[Any, Any]:
    try:
        samples, notes = zip(*(mixture.draw(start + i) for i in range(size)), strict=True)
    except UserError as error:
        return error, ()  # raised in a worker, it would arrive wrapped in a traceback
    return collate(list(samples)), notes


def collate(samples: list[Any]) -> Any:
    """As torch's `default_collate`; and a field that is None in every sample stays None."""
    rules: Any = {**torch_collate.default_collate_fn_map, type(None): _collate_none}
    return torch_collate.collate(samples, collate_fn_map=rules)


def _collate_none(values: list[Any], **_: Any) -> None:
    if any(value is not None for value in values):
        raise TypeError("a field is None in some of a batch's samples, and not in others")


def load_batches(read: Any, keys: Any, device: torch.device, workers: int | None) -> Any:
    """For each key, what `read` gives in a worker: a batch or a UserError, and its notes."""
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    side = torch.cuda.Stream(device) if device.type == "cuda" else None
    workers = choose_workers(workers)
    loader = DataLoader(
        keys,
        batch_size=None,
        collate_fn=read,
        num_workers=workers,
        prefetch_factor=batches_ahead(workers),
        pin_memory=side is not None,
        worker_init_fn=_outlive_stop_signals,
        generator=torch.Generator(),  # or starting the loader would draw from the model's
    )
    for batch, notes in loader:
        if side is not None:
            batch = _to_device(batch, device, side)
        yield batch, notes


def _to_device(batch: Any, device: torch.device, side: torch.cuda.Stream) -> Any:
    """Every tensor in the batch, however it is nested. Whatever else it holds stays as it is."""
    with torch.cuda.stream(side):  # the copy overlaps the steps that are still queued
        batch = tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)
    training = torch.cuda.current_stream()
    training.wait_stream(side)
    for leaf in tree_leaves(batch):
        if isinstance(leaf, Tensor):
            leaf.record_stream(training)  # or a later copy could reuse its memory too soon
    return batch


def _outlive_stop_signals(_: int) -> None:
    """torchrun and schedulers signal workers too. One that died would crash its rank unsaved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):  # macOS: leave the group that torchrun signals
        return os.setpgid(0, 0)
    parent = multiprocessing.parent_process()

    def obey_only_the_parent() -> None:
        while parent and signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent.pid:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=obey_only_the_parent, daemon=True).start()

"""Loader workers, and the copy to the device: training batches and validation shards."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate

from common.errors import UserError
from common.mixture import MODEL, Mixture, generator
from common.processes import Interrupted, Processes
from common.run import Run

Batches = Generator[Any, None, None]


def train_batches(mixture: Mixture, run: Run) -> Iterator[Any]:
    """This rank's batches, on the device, from `run.samples_seen` to the end of time."""
    return run.cleanup.enter_context(closing(_stream(mixture, run)))


def _stream(mixture: Mixture, run: Run) -> Batches:
    size, rank = run.cfg.batch_size, run.processes.rank
    stride = size * run.processes.count
    starts = range(run.samples_seen + rank * size, 2**62, stride)
    batches = _load(mixture, size, starts, run.device, run.cfg.num_workers)
    with closing(batches):
        for start, batch in zip(starts, batches, strict=True):
            if isinstance(batch, UserError):
                raise batch
            # Dropout, too, then depends on the position alone: no generator state needs saving.
            torch.manual_seed(generator(run.cfg.seed, MODEL, start).integers(2**32))
            run.samples_seen += stride
            yield batch


def shard(samples: Any, processes: Processes, num_workers: int) -> Iterator[Any]:
    """This rank's share of a set, as batches of one; for a bad sample, its UserError.

    Shares are not padded, so each sample is scored once. Every rank must run to the end.
    """
    mine = range(processes.rank, len(samples), processes.count)
    workers = min(num_workers, len(mine) // 4)
    with closing(_load(samples, 1, mine, processes.device, workers)) as batches:
        for batch in batches:
            if processes.signalled:
                break
            yield batch
    if processes.stop_requested():
        raise Interrupted


def _collate(samples: Any, size: int, start: int) -> Any:
    try:
        return default_collate([samples[start + i] for i in range(size)])
    except UserError as error:
        return error  # raised in a worker, it would arrive wrapped in a traceback


def _load(samples: Any, size: int, starts: Any, device: torch.device, workers: int) -> Batches:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    loader = DataLoader(
        starts,
        batch_size=None,
        collate_fn=partial(_collate, samples, size),
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=_outlive_stop_signals,
        generator=torch.Generator(),  # or starting the loader would draw from the model's
    )
    for batch in loader:
        if not isinstance(batch, UserError):
            batch = type(batch)(*(tensor.to(device, non_blocking=True) for tensor in batch))
        yield batch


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

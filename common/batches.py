"""Loader workers, and the copy to the device."""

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
from common.run import Run


def train_batches(mixture: Mixture, run: Run) -> Iterator[Any]:
    """This rank's batches, on the device, from `run.samples_seen` to the end of time."""
    return run.cleanup.enter_context(closing(_stream(mixture, run)))


def _stream(mixture: Mixture, run: Run) -> Generator[Any, None, None]:
    size, rank = run.cfg.batch_size, run.processes.rank
    stride = size * run.processes.count
    starts = range(run.samples_seen + rank * size, 2**62, stride)
    batches = load_batches(mixture, size, starts, run.device, run.cfg.num_workers)
    with closing(batches):
        for start, batch in zip(starts, batches, strict=True):
            if isinstance(batch, UserError):
                raise batch
            # Dropout, too, then depends on the position alone: no generator state needs saving.
            torch.manual_seed(generator(run.cfg.seed, MODEL, start).integers(2**32))
            run.samples_seen += stride
            yield batch


def _collate(samples: Any, size: int, start: int) -> Any:
    try:
        return default_collate([samples[start + i] for i in range(size)])
    except UserError as error:
        return error  # raised in a worker, it would arrive wrapped in a traceback


def load_batches(samples: Any, size: int, starts: Any, device: torch.device, workers: int) -> Any:
    """Yields the batch at each start, or the UserError that reading it raised."""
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

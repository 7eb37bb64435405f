"""The processes of one job: under torchrun on one node or several, or a plain `python`."""

import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from common.errors import UserError

T = TypeVar("T")
TIMEOUT_MINUTES = 60.0  # long enough for one rank to download weights or scan a large dataset


class Interrupted(Exception):
    """A stop signal came during validation. All ranks raise it together."""


@dataclass
class Processes:
    rank: int
    count: int
    device: torch.device
    host_group: Any = None  # gloo, also beside NCCL: agreeing on a flag must not wait for the GPU
    signalled: bool = False  # on this rank; `stop_requested` is the verdict of all

    def __post_init__(self) -> None:
        self.is_main = self.rank == 0

    def any(self, flag: bool) -> bool:
        """Whether any rank passes True. Like the methods below, all ranks must call it."""
        flags = np.array([flag], dtype=np.int32)
        if self.count > 1:
            dist.all_reduce(torch.from_numpy(flags), group=self.host_group)
        return bool(flags[0])

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self.host_group)
        return values

    def gather_on_main(self, value: Any) -> list[Any]:
        """As `gather`, for large values: the other ranks get an empty list."""
        values = [value] * self.count if self.is_main else []
        if self.count > 1:
            dist.gather_object(value, values or None, dst=0, group=self.host_group)
        return values

    def on_main(self, work: Callable[..., T], *arguments: Any) -> T:
        """Rank 0 does the work; every rank gets its result, or its UserError."""
        try:
            box: list[Any] = [work(*arguments) if self.is_main else None]
        except UserError as error:
            box = [error]
        if self.count > 1:
            dist.broadcast_object_list(box, src=0, group=self.host_group)
        if isinstance(box[0], UserError):
            raise box[0]
        return box[0]

    def require_same(self, values: dict[str, Any], remedy: str) -> None:
        """Ranks that differ in these would take different steps, and wait for each other."""
        first, *others = self.gather(values)
        for rank, other in enumerate(others, start=1):
            for name in first:
                if other[name] != first[name]:
                    difference = f"{first[name]} on rank 0, but {other[name]} on rank {rank}"
                    raise UserError(f"{name}: {difference}; {remedy}")

    def catch_stop_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "signalled", True))

    def stop_requested(self) -> bool:
        """SIGTERM or Ctrl-C. Ranks get a signal at different moments, so they vote."""
        return self.any(self.signalled)

    def close(self) -> None:
        if self.count > 1:
            dist.barrier(self.host_group)  # no rank leaves while rank 0 may still be writing
            dist.destroy_process_group()


def ranks_on_node() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def join_processes(
    device_name: str = "auto", timeout_minutes: float = TIMEOUT_MINUTES
) -> Processes:
    """Pick this process's device and meet the others: over NCCL on CUDA, over gloo on the CPU."""
    rank = int(os.getenv("RANK", 0))
    count = int(os.getenv("WORLD_SIZE", 1))
    device = _pick_device(device_name)
    if count == 1:
        return Processes(rank, count, device)
    timeout = timedelta(minutes=timeout_minutes)
    store = next(dist.rendezvous("env://", timeout=timeout))[0]
    if os.environ.get("GROUP_WORLD_SIZE") == "1":
        # After a restart the launcher's store still holds the dead ranks' addresses. Each node
        # counts its own restarts, so only a single node can use the count to avoid them.
        store = dist.PrefixStore(f"try{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    _require_one_kind_of_device(store, rank, count, device)
    backend, gpu = ("nccl", device) if device.type == "cuda" else ("gloo", None)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=count, device_id=gpu, timeout=timeout
    )
    host_group = dist.new_group(backend="gloo", timeout=timeout)
    return Processes(rank, count, device, host_group)


def _require_one_kind_of_device(store: Any, rank: int, count: int, device: torch.device) -> None:
    """A node whose GPUs are out of order would wait on gloo, and the others on NCCL."""
    store.set(f"device/{rank}", device.type)
    kinds = store.multi_get([f"device/{other}" for other in range(count)])
    if b"cpu" in kinds and b"cuda" in kinds:
        cause = f"rank {kinds.index(b'cuda')} has a GPU, but rank {kinds.index(b'cpu')} has none"
        raise UserError(f"{cause}; check that node's driver, or use device=cpu")


def _pick_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if not gpus and name == "cuda":
        raise UserError("device is cuda, but torch finds no GPU; use device=cpu")
    if not gpus:
        return torch.device("cpu")
    if (wanted := ranks_on_node()) > gpus:
        remedy = f"use --nproc_per_node={gpus}, or device=cpu"
        raise UserError(f"{wanted} processes but {gpus} GPU(s) here; {remedy}")
    torch.cuda.set_device(local_rank())
    return torch.device("cuda", local_rank())

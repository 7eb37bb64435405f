"""Each contender has a fresh process, and takes steps only when told, so that they alternate."""

import importlib
import multiprocessing
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import torch
from torch import Tensor, nn

from bench import probes
from bench.probes import Figures
from common import UserError


class Job(NamedTuple):
    method: str
    variant: str
    words: list[str]  # our script's command line; the authors' side reads its sizes from it too
    folder: Path  # where the two sides exchange weights, batch and data files
    reference: Path | None
    device: torch.device
    threads: int
    keys: tuple[str, ...] = ()  # those of `words` that the user gave
    alone: bool = False  # whether its steps wait until no other benchmark uses the card

    @property
    def module(self) -> Any:
        return importlib.import_module(f"bench.methods.{self.method}")

    def use_reference(self, subfolder: str = "") -> None:
        """The authors' code expects to be run from its own folder."""
        assert self.reference
        os.chdir(self.reference / subfolder)
        sys.path.insert(0, os.getcwd())


class Orders:
    """The worker's end."""

    def __init__(self, pipe: Connection, device: torch.device) -> None:
        self.pipe, self.device, self.idle_mib = pipe, device, 0.0

    def imports_done(self) -> None:
        """Memory counts from here."""
        importlib.import_module("torch._dynamo")  # optimisers import it on first use
        self.idle_mib = probes.resident_mib()

    def steps(self, model: nn.Module, loss: Callable[[], Tensor | float]) -> Iterator[str]:
        """Yields the name of the order before each step."""
        if self.device.type == "cpu":  # the peak while loading is not training's
            Path("/proc/self/clear_refs").write_text("5")
        while True:
            try:
                order, count = self.pipe.recv()
            except EOFError:
                return
            with self._probe(order, model) as figures:
                yield from [order] * count
            self.pipe.send(figures | {"loss": float(loss()), "peak_mib": self._peak_mib()})

    def _probe(self, order: str, model: nn.Module) -> AbstractContextManager[Figures]:
        match order:
            case "check":
                return probes.without_dropout(model)
            case "time":
                return probes.timed(self.device)
            case "count":
                return probes.counted()
            case "profile":
                return probes.profiled(self.device)
            case "rest":  # the other contenders need the card's memory
                torch.cuda.empty_cache()
            case "forget peak" if self.device.type == "cuda":
                torch.cuda.reset_peak_memory_stats()
        return nullcontext({})

    def _peak_mib(self) -> float:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated() / probes.MIB
        return probes.resident_mib("VmHWM") - self.idle_mib


class Worker:
    """The benchmark's end."""

    def __init__(self, name: str, work: Callable[[Job, Orders], None], job: Job) -> None:
        context = multiprocessing.get_context("spawn")
        self.name, (self.pipe, theirs) = name, context.Pipe()
        self.process = context.Process(target=_serve, args=(work, job, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def ask(self, order: str, steps: int = 1) -> Figures:
        try:
            if not self.pipe.poll():  # or it has failed already
                self.pipe.send((order, steps))
            answer = self.pipe.recv()
        except (EOFError, OSError):
            answer = "its process has died; is there enough memory?"
        if isinstance(answer, str):
            raise UserError(f"{self.name}: {answer}")
        return answer

    def close(self) -> None:
        self.pipe.close()  # which ends its steps
        self.process.join(30)
        self.process.kill()
        self.process.join()


def in_a_fresh_process(work: Callable[..., Figures], job: Job, *arguments: Any) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _settle, (job,)) as pool:
        return pool.submit(work, job, *arguments).result()


def _settle(job: Job) -> None:
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    warnings.simplefilter("ignore")  # the authors' loaders warn at each sample
    sys.dont_write_bytecode = True  # the authors' checkout stays as it is
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler's chatter
    torch.set_num_threads(job.threads)
    cv2.setNumThreads(0)


def _serve(work: Callable[[Job, Orders], None], job: Job, pipe: Connection) -> None:
    _settle(job)
    try:
        work(job, Orders(pipe, job.device))
    except ModuleNotFoundError as error:
        pipe.send(f"{error}. It needs a checkout of {job.module.REFERENCE}, and the `bench` extra")
    except UserError as error:
        pipe.send(str(error))
    except Exception:
        pipe.send(traceback.format_exc())

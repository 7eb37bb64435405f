"""Runs a real train_*.py, with the benchmark in the place of its batch stream."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn

import common

ROOT = Path(__file__).parents[1]
METHODS = sorted(path.stem for path in Path(__file__).parent.glob("methods/[a-z]*.py"))
# One pass a step, and neither a log line nor a save among the measured ones.
PLAIN_STEPS = (
    "total_batch_size=null",
    "minibatch_per_epoch=100000",
    "log_every=100000",
    "save_every_minutes=null",
    "num_workers=0",
    "pretrained=null",
    "training_data_path=builtin",
    "validation_data_path=null",
)


class Loop(NamedTuple):
    """What the script has built, by the time it asks for its first batch."""

    run: common.Run
    model: nn.Module
    optimizer: torch.optim.Optimizer
    mixture: common.Mixture
    batches: Iterator[Any]  # the real ones
    latest: dict[str, Tensor]  # what the last pass has logged


class _Finished(Exception):
    pass


def settings(method: str, words: Sequence[str]) -> Any:
    """`words`: a YAML file in cfgs/, then key=value."""
    script = importlib.import_module(f"train_{method}")
    return common.load_config(script.Config, ROOT / "cfgs" / words[0], words[1:])


def run_script(method: str, cfg: Any, feed: Callable[[Loop], Iterator[Any]]) -> None:
    """The script takes its batches from `feed` until that ends. It never validates."""
    train_batches, add, built = common.train_batches, common.Worklog.add, []
    latest: dict[str, Tensor] = {}

    class Guard(common.StepGuard):
        def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
            super().__init__(model, optimizer)
            built.append((model, optimizer))

    def batches(mixture: common.Mixture, run: common.Run) -> Iterator[Any]:
        fed = feed(Loop(run, *built[0], mixture, train_batches(mixture, run), latest))
        run.cleanup.callback(fed.close)  # type: ignore[attr-defined]
        yield from fed
        raise _Finished

    def remember(log: common.Worklog, **values: Tensor) -> None:
        add(log, **values)
        latest.update({name: log.pending[name][-1] for name in values})

    with (
        mock.patch.multiple(common, StepGuard=Guard, train_batches=batches),
        mock.patch.object(common.Worklog, "add", remember),
        mock.patch.object(common.Run, "validation_due", lambda *_: False),
        suppress(_Finished),
        common.start(cfg) as run,
    ):
        importlib.import_module(f"train_{method}").main(cfg, run)

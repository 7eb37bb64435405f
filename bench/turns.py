"""Benchmarks that run side by side take turns at the card, and compile while they wait."""

import fcntl
import importlib
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import Any


def take_turn(compiled: bool) -> None:
    """Call it before the first step. The turn lasts until this process ends.

    With `compiled`, the wait begins once the first graph and its backward pass are compiled. That
    takes minutes, and next to nothing of the card.
    """
    if not compiled:
        _wait_for_the_card()
        return
    autograd: Any = importlib.import_module("torch._functorch.config")
    autograd.force_non_lazy_backward_lowering = True
    importlib.import_module("torch._dynamo").on_compile_end(lambda _: _wait_for_the_card())


@cache
def _wait_for_the_card() -> None:
    path = Path(tempfile.gettempdir()) / f"dense-vision-bench-{os.getuid()}.lock"
    fcntl.lockf(os.open(path, os.O_CREAT | os.O_WRONLY), fcntl.LOCK_EX)

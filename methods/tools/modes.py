"""Ways to run a network: recomputing its activations, without autocast, and for evaluation."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

T = TypeVar("T")


def recomputed(module: Callable[..., T], *inputs: Any, enabled: bool = True) -> T:
    """`module(*inputs)`, keeping no activations: they are computed again in the backward pass."""
    if not (enabled and torch.is_grad_enabled()):
        return module(*inputs)
    # A compiled graph updates BatchNorm's statistics only once by itself.
    eager = not torch.compiler.is_compiling()
    inside = module.modules() if isinstance(module, nn.Module) and eager else ()
    norms = [layer for layer in inside if isinstance(layer, _BatchNorm) and layer.training]
    if not norms:
        return checkpoint(module, *inputs, use_reentrant=False)
    contexts = nullcontext(), _statistics_kept(norms)
    return checkpoint(module, *inputs, use_reentrant=False, context_fn=lambda: contexts)


@contextmanager
def _statistics_kept(norms: list[_BatchNorm]) -> Iterator[None]:
    """The second forward pass must not count the batch again, so it updates copies."""
    originals = [(norm, name, value) for norm in norms for name, value in norm.named_buffers()]
    for norm, name, value in originals:
        setattr(norm, name, value.clone())
    try:
        yield
    finally:
        for norm, name, value in originals:
            setattr(norm, name, value)


def lean(layer: Callable[[Tensor], Tensor], cheap: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """`layer(cheap(*inputs))`, without keeping what lies between them, which is quick to redo.

    A recomputation stops once it has the last layer's input, so that layer is not run again.
    """
    if not torch.is_grad_enabled():
        return layer(cheap(*inputs))
    options: Any = {"use_reentrant": False, "preserve_rng_state": False}
    return checkpoint(lambda *given: layer(cheap(*given)), *inputs, **options)


def without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """For arithmetic that needs float32, on the device of `x`."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Afterwards each module is as it was, frozen ones included."""
    modes = [(module, module.training) for module in model.modules()]
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    for_training = cudnn.benchmark, matmul.allow_tf32
    model.eval()
    cudnn.benchmark = False  # it would tune again for every image size
    matmul.allow_tf32 = False  # so that validation and `evaluate` agree
    try:
        with torch.no_grad():
            yield
    finally:
        cudnn.benchmark, matmul.allow_tf32 = for_training
        for module, training in modes:
            module.training = training

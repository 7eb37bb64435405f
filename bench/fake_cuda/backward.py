"""The backward pass, node by node. Autograd's own engine asks the driver for a stream."""

import math
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

Node = Any  # of autograd's graph; its classes share no Python base
Gradients = list[Tensor | None]  # one for each output of a node's forward operator


def run_backward(loss: Tensor) -> set[Tensor]:
    """Runs every gradient formula. Returns the leaves that got a gradient, and stores none."""
    with (
        # Outside a backward task, activation checkpointing would recompute for every saved tensor.
        mock.patch.object(torch._C, "_current_graph_task_id", lambda: 0),
        mock.patch.object(torch.autograd, "grad", _grad),
    ):
        return {leaf for leaf, _ in _leaf_gradients([loss], [torch.ones_like(loss)])}


def _grad(outputs: Any, inputs: Any, grad_outputs: Any, **_: Any) -> tuple[Tensor | None, ...]:
    """torch.autograd.grad, as an autograd.Function calls it on the copies of its inputs."""
    wanted = _as_sequence(inputs)
    if not all(tensor.is_leaf for tensor in wanted):
        raise NotImplementedError("on fake CUDA tensors, torch.autograd.grad takes only leaves")
    found = dict(_leaf_gradients(_as_sequence(outputs), _as_sequence(grad_outputs)))
    return tuple(found.get(tensor) for tensor in wanted)


@torch.no_grad()
def _leaf_gradients(
    outputs: Sequence[Tensor], gradients: Sequence[Tensor]
) -> Iterator[tuple[Tensor, Tensor | None]]:
    pending: dict[Node, Gradients] = {}
    for output, gradient in zip(outputs, gradients, strict=True):
        _accumulate(pending, output.grad_fn, output.output_nr, gradient)
    for node in _engine_order(list(pending)):
        if node not in pending:
            continue
        if _is_leaf(node):
            yield node.variable, pending.pop(node)[0]
        else:
            _run_node(node, pending)


def _is_leaf(node: Node) -> bool:
    return node.name() == "torch::autograd::AccumulateGrad"


def _engine_order(roots: list[Node]) -> list[Node]:
    """The newest node first. A leaf comes right after its last user, which frees its gradient."""
    births = {root: root._sequence_nr() for root in roots}
    unvisited = list(roots)
    while unvisited:
        node = unvisited.pop()
        for earlier, _ in node.next_functions:
            if earlier is None:
                continue
            if _is_leaf(earlier):
                births[earlier] = min(births.get(earlier, math.inf), births[node] - 0.5)
            elif earlier not in births:
                births[earlier] = earlier._sequence_nr()
                unvisited.append(earlier)
    return sorted(births, key=lambda node: -births[node])


def _run_node(node: Node, pending: dict[Node, Gradients]) -> None:
    if isinstance(node, BackwardCFunction):
        edges = [edge for edge in node.next_functions if edge[0] is not None]
        results = _run_python_node(node, pending.pop(node))
    else:
        edges = node.next_functions
        results = _as_sequence(node(*pending.pop(node)))
    for (earlier, position), gradient in zip(edges, results, strict=True):
        if earlier is not None and gradient is not None:
            _accumulate(pending, earlier, position, gradient)


def _run_python_node(node: Node, gradients: Gradients) -> Sequence[Tensor | None]:
    """An autograd.Function gets zeros for unused outputs, and answers for non-tensors too."""
    filled = []
    for gradient, output in zip(gradients, node._input_metadata, strict=True):
        if gradient is None:
            gradient = torch.zeros(output.shape, dtype=output.dtype, device="cuda")
        filled.append(gradient)
    results = _as_sequence(node.apply(*filled))
    answers = zip(results, node.needs_input_grad, strict=False)
    return [result for result, needed in answers if needed]


def _as_sequence(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else [results]


def _accumulate(pending: dict[Node, Gradients], node: Node, position: int, new: Tensor) -> None:
    """As the engine does, it first undoes broadcasting and type promotion."""
    outputs = node._input_metadata
    new = new.sum_to_size(outputs[position].shape)
    new = new.to(outputs[position].dtype)
    gradients = pending.setdefault(node, [None] * len(outputs))
    old = gradients[position]
    gradients[position] = new if old is None else old + new

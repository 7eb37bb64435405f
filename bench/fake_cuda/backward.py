"""The backward pass, node by node. Autograd's own engine asks the driver for a stream."""

import math
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

Node = Any  # of autograd's graph; its classes share no Python base
Gradients = list[Tensor | None]  # one for each output of a node's forward operator


def run_backward(loss: Tensor) -> set[Tensor]:
    """Runs every gradient formula. Returns the leaves that got a gradient, and stores none."""
    pending: dict[Node, Gradients] = {}
    reached = set()
    _accumulate(pending, loss.grad_fn, loss.output_nr, torch.ones_like(loss))
    # Outside a backward task, activation checkpointing would recompute for every saved tensor.
    with torch.no_grad(), mock.patch.object(torch._C, "_current_graph_task_id", lambda: 0):
        for node in _engine_order(loss.grad_fn):
            if node not in pending:
                continue
            if _is_leaf(node):
                reached.add(node.variable)
                del pending[node]
            else:
                _run_node(node, pending)
    return reached


def _is_leaf(node: Node) -> bool:
    return node.name() == "torch::autograd::AccumulateGrad"


def _engine_order(root: Node) -> list[Node]:
    """The newest node first. A leaf comes right after its last user, which frees its gradient."""
    births = {root: root._sequence_nr()}
    unvisited = [root]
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


def _as_sequence(results: Any) -> Sequence[Tensor | None]:
    return results if isinstance(results, tuple | list) else [results]


def _accumulate(pending: dict[Node, Gradients], node: Node, position: int, new: Tensor) -> None:
    """As the engine does, it first undoes broadcasting and type promotion."""
    outputs = node._input_metadata
    new = new.sum_to_size(outputs[position].shape)
    new = new.to(outputs[position].dtype)
    gradients = pending.setdefault(node, [None] * len(outputs))
    old = gradients[position]
    gradients[position] = new if old is None else old + new

"""What decides speed and correctness on a GPU, as far as a CPU can show it."""

import itertools
from contextlib import ExitStack
from functools import partial
from unittest import mock

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from bench.script import run_script, settings
from tests.support.methods import VARYING, few_steps
from tests.support.paths import METHODS

each_method = pytest.mark.parametrize("method", METHODS)


def run(method, folder, feed, *words):
    words = few_steps(method, folder, "minibatch_per_epoch=100", "device=cpu", *words)
    run_script(method, settings(method, [f"{method}.yaml", *words]), feed)


@each_method
@pytest.mark.parametrize("precision", ["bf16", pytest.param("fp16", marks=pytest.mark.slow)])
def test_half_precision_gives_nearly_the_same_loss_and_trains(method, precision, tmp_path):
    losses = []

    def until_a_step_is_taken(loop):
        batch, before = next(loop.batches), [p.clone() for p in loop.model.parameters()]
        yield batch
        losses.append(float(loop.latest["loss"]))
        for _ in range(20):  # float16 first has to find its scale
            if not all(map(torch.equal, before, loop.model.parameters())):
                assert all(p.isfinite().all() for p in loop.model.parameters())
                return
            yield batch
        pytest.fail("every step was skipped")

    steady = ("dropout=0", "drop_path=0") if method == "birefnet" else ()
    for choice in ("false", precision):
        run(method, tmp_path / choice, until_a_step_is_taken, f"mixed_precision={choice}", *steady)
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)


@each_method
def test_the_branches_for_a_gpu_give_the_cpus_loss_and_gradients(method, tmp_path):
    """They run on the CPU here, on tensors that deny being there."""
    results = []

    def one_step(loop):
        gradients = {}
        for name, parameter in loop.model.named_parameters():
            if parameter.requires_grad:
                parameter.register_hook(partial(gradients.__setitem__, name))
        batch = next(loop.batches)
        with mock.patch.object(torch.Tensor, "is_cpu", is_cpu):
            yield batch
        results.append((float(loop.latest["loss"]), [gradients[k] for k in sorted(gradients)]))

    for is_cpu in (True, False):
        run(method, tmp_path / str(is_cpu), one_step)
    (expected_loss, expected), (loss, found) = results
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    expected, found = (torch.cat([x.flatten() for x in each]) for each in (expected, found))
    assert (found - expected).norm() < 1e-3 * expected.norm()


class Strays(TorchDispatchMode):
    """Notes the operators that make or meet a tensor on this device."""

    def __init__(self, device):
        super().__init__()
        self.device, self.found = device, []

    def __torch_dispatch__(self, call, types, args=(), kwargs=None):
        result = call(*args, **(kwargs or {}))
        if call.overloadpacket is torch.ops.aten.empty and not result.numel():
            return result  # the placeholder of torch 2.11's checkpoint; any use of it is noted
        tensors = [x for x in tree_leaves((args, result)) if torch.is_tensor(x) and x.dim()]
        self.found += [call] * any(x.device.type == self.device for x in tensors)
        return result


def with_meta_as_default(function):
    def wrapped(*arguments):
        with torch.device("meta"):
            return function(*arguments)

    return staticmethod(wrapped)


@each_method
def test_no_tensor_of_a_step_is_made_on_the_default_device(method, tmp_path):
    """The step runs on the CPU with `meta` as the default, solvers and rasteriser included."""
    strays = Strays("meta")

    def one_step(loop):
        batch = next(loop.batches)
        with ExitStack() as stack:
            for kind in torch.autograd.Function.__subclasses__():
                if kind.__module__.startswith("methods."):
                    backward = with_meta_as_default(kind.backward)
                    stack.enter_context(mock.patch.object(kind, "backward", backward))
            with torch.device("meta"), strays:
                yield batch
                assert not strays.found
                torch.ones(2)

    run(method, tmp_path, one_step)
    assert len(strays.found) == 1


@each_method
def test_a_network_on_another_device_touches_no_cpu_tensor(method, tmp_path):
    """On `meta`, which takes the branches that are written for a GPU."""
    strays, inputs = Strays("cpu"), []

    def again_on_meta(loop):
        hook = loop.model.register_forward_pre_hook(lambda _, given: inputs.extend(given))
        yield next(loop.batches)
        hook.remove()
        model, moved = (
            loop.model.to("meta"),
            tree_map_only(torch.Tensor, lambda x: x.to("meta"), inputs),
        )
        with strays:
            outputs = [x for x in tree_leaves(model(*moved)) if torch.is_tensor(x)]
            sum(x.sum() for x in outputs if x.requires_grad).backward()
        assert all(p.grad.is_meta for p in model.parameters() if p.requires_grad)

    run(method, tmp_path, again_on_meta)
    assert inputs and not strays.found


def graphs_after_each_step(method, folder, steps, backend, *words):
    counter, counts = CompileCounterWithBackend(backend), []

    def feed(loop):
        for batch in itertools.islice(loop.batches, steps):
            yield batch
            assert loop.latest["loss"].isfinite()
            counts.append(counter.frame_count)
            tracked = (x for name, x in loop.model.named_buffers() if "num_batches" in name)
            assert all(x == len(counts) for x in tracked)

    torch.compiler.reset()
    with mock.patch("torch.compile", partial(torch.compile, backend=counter, fullgraph=True)):
        run(method, folder, feed, "compile=true", "batch_size=2", *words)
    return counts


@pytest.mark.slow
@each_method
def test_a_network_compiles_to_one_graph_once(method, tmp_path):
    words = ("checkpoint_activations=true", "iters=2" if method == "crestereo" else "seed=0")
    assert graphs_after_each_step(method, tmp_path, 3, "aot_eager", *words) == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("method", VARYING)
def test_varying_sizes_compile_a_bounded_number_of_times(method, tmp_path):
    counts = graphs_after_each_step(method, tmp_path, 16, "eager", *VARYING[method])
    assert 1 < counts[-1] <= 3

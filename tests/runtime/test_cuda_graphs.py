"""`compile` modes, against a stand-in that reuses its memory as a CUDA graph does."""

import pytest
import torch
from torch import nn

import common
from tests.support.folders import assert_same_run
from tests.support.toy_runs import train


class Replayed(nn.Module):
    """Each forward pass spoils the outputs and the gradients that the last pass gave."""

    def __init__(self, net):
        super().__init__()
        self.net = net
        self.pool = []
        for parameter in net.parameters():
            parameter.register_hook(self.in_pool)

    def in_pool(self, gradient):
        pooled = gradient.clone(memory_format=torch.contiguous_format)
        self.pool.append(pooled.data)  # the same memory, so autograd may still adopt `pooled`
        return pooled

    def forward(self, x):
        for tensor in self.pool:
            tensor.fill_(torch.nan)
        output = self.net(x)
        self.pool = [output.data]
        return output


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_accumulated_gradients_outlive_a_replay(mode, run, tmp_path, monkeypatch):
    steps_marked = []
    monkeypatch.setattr(torch, "compile", lambda net, mode: Replayed(net))
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", lambda: steps_marked.append(1))
    eager = train(tmp_path / "eager", "total_batch_size=12")
    assert_same_run(eager, train(run, "total_batch_size=12", f"compile={mode}"))
    assert len(steps_marked) == 20 * 3


def test_a_logged_output_outlives_a_replay():
    cfg = common.RunConfig(compile="reduce-overhead")
    log = common.Worklog(common.Run(cfg, common.join_processes("cpu")))
    output = torch.tensor(2.0)
    log.add(loss=output)
    output.fill_(5.0)
    assert log.state_dict()["window"] == {"loss": [2.0]}


@pytest.mark.parametrize(
    ("key", "calls"),
    [
        ("false", []),
        ("true", [{}]),
        ("max-autotune-no-cudagraphs", [{"mode": "max-autotune-no-cudagraphs"}]),
    ],
)
def test_the_mode_reaches_torch_compile(key, calls, run, monkeypatch):
    seen = []
    monkeypatch.setattr(torch, "compile", lambda net, **options: seen.append(options) or net)
    train(run, f"compile={key}", "stop_after_steps=1")
    assert seen == calls

"""Whether a recipe fits a card, by a count of live tensors in a pass on fake CUDA tensors.

The count leaves out CUDA's context, the kernels' workspaces, the allocator's slack and the
rasteriser's own buffers. It is of the uncompiled pass.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from bench.fake_cuda.backward import run_backward
from bench.fake_cuda.device import fake_cuda, hide_gpus
from bench.fake_cuda.passes import PASSES, Pass
from bench.fake_cuda.recipes import load_recipe
from bench.probes import Figures, LiveTensors
from bench.workers import Job

GIB = 2**30


def count_finetune(job: Job) -> Figures:
    """For `in_a_fresh_process`."""
    hide_gpus()
    return count_recipe([f"{job.method}/finetune.yaml"])


def count_fast(job: Job) -> Figures:
    """For `in_a_fresh_process`."""
    hide_gpus()
    return count_recipe([f"{job.method}/fast.yaml"])


def count_recipe(words: Sequence[str]) -> Figures:
    """At the worst moment: a later pass of a step, when gradients and Adam's moments exist too.

    `words`: 'method/recipe.yaml' in cfgs/, then key=value.
    """
    method, cfg = load_recipe(words)
    one_pass = PASSES[method](cfg)
    live = LiveTensors()
    with fake_cuda(lambda call: live.add(call.outputs)), saved_tensors_hooks(_keep, _hand_over):
        one_pass.move_to_device()
        batch = one_pass.batch()
        output = one_pass.forward(batch)
        run_backward(one_pass.loss(output, batch))
    total = live.peak + _training_state_bytes(one_pass)
    return {"gib": total / GIB, "batch_size": cfg.batch_size}


def _keep(tensor: Tensor) -> list[Tensor]:
    return [tensor.detach()]


def _hand_over(kept: list[Tensor]) -> Tensor:
    """Autograd's engine frees a saved tensor once it is used; `run_backward` alone cannot."""
    return kept.pop()


def _training_state_bytes(one_pass: Pass) -> int:
    """What the script keeps beside the weights, which the pass has counted."""
    parameters = list(one_pass.model.parameters())
    gradients = sum(parameter.nbytes for parameter in parameters if parameter.requires_grad)
    moments = 2 * gradients
    averages = 0
    if getattr(one_pass.cfg, "ema_decay", 0):
        averages = sum(parameter.nbytes for parameter in parameters)
    return gradients + moments + averages

"""What a forward and backward pass would take on an H100, for our code and for the authors'.

These are estimates. They leave out the optimiser, communication, torch.compile, MoGe's loss, and
MVSplat's rendering and LPIPS.
"""

from collections.abc import Sequence

from bench.fake_cuda.authors import estimate_authors
from bench.fake_cuda.backward import run_backward
from bench.fake_cuda.device import fake_cuda, hide_gpus
from bench.fake_cuda.passes import PASSES
from bench.fake_cuda.recipes import load_recipe
from bench.fake_cuda.roofline import Roofline
from bench.probes import Figures
from bench.workers import Job, in_a_fresh_process


def estimate(words: Sequence[str]) -> Figures:
    """Of our code. `words`: 'method/recipe.yaml' in cfgs/, then key=value."""
    method, cfg = load_recipe(words)
    one_pass = PASSES[method](cfg)
    roofline = Roofline(matmul_tf32=cfg.tf32, convolution_tf32=cfg.tf32)
    with fake_cuda(roofline.add) as faults:
        one_pass.move_to_device()
        batch = one_pass.batch()
        run_backward(one_pass.timed_loss(one_pass.forward(batch), batch))
    return roofline.figures(cfg.batch_size) | {"faults": [str(fault) for fault in faults.found]}


def compare_estimates(job: Job) -> Figures:
    """By name: 'authors' if the job has a checkout, 'paper' and 'fast'. All get the same batch."""
    module = job.module
    keys = [*module.FULL_SIZE, f"batch_size={module.AUTHORS_BATCH}", *job.keys]
    paper = [module.RECIPE, *keys]
    fast = [f"{job.method}/fast.yaml", *keys]

    estimates = {}
    if job.reference:
        as_shipped = job._replace(words=[*paper, *module.AS_SHIPPED, "compile=false"])
        estimates["authors"] = in_a_fresh_process(estimate_authors, as_shipped)
    estimates["paper"] = in_a_fresh_process(_estimate_ours, job._replace(words=paper))
    estimates["fast"] = in_a_fresh_process(_estimate_ours, job._replace(words=fast))
    return estimates


def _estimate_ours(job: Job) -> Figures:
    hide_gpus()
    return estimate(job.words)

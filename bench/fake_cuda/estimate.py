"""What a forward and backward pass would take on an H100, for our code and for the authors'.

These are estimates. They leave out the optimiser, communication, torch.compile, MoGe's loss, and
MVSplat's rendering and LPIPS.
"""

from collections.abc import Sequence
from typing import NamedTuple

from bench.fake_cuda.authors import estimate_authors
from bench.fake_cuda.backward import run_backward
from bench.fake_cuda.device import fake_cuda, hide_gpus
from bench.fake_cuda.passes import PASSES
from bench.fake_cuda.recipes import load_recipe
from bench.fake_cuda.roofline import Roofline
from bench.probes import Figures
from bench.script import ROOT
from bench.workers import Job, in_a_fresh_process


class Workload(NamedTuple):
    recipe: str  # the paper's
    batch_size: int  # for it and for the authors; fast.yaml keeps its own
    keys: list[str]  # the network and the sizes, which all three share


WORKLOADS = {
    "birefnet": Workload("dis5k.yaml", 8, ["backbone=swin_large"]),
    "crestereo": Workload("paper.yaml", 2, []),
    "moge": Workload(
        "v2.yaml",
        4,
        ["encoder=large", "image_height=684", "image_width=912", "num_tokens_range=[1200, 1200]"],
    ),
    "mvsplat": Workload("mvsplat_re10k.yaml", 14, ["network=mvsplat"]),
    "zoedepth": Workload(
        "depth_anything_indoor.yaml",
        2,
        ["core=dinov2_large", "image_height=392", "image_width=518"],
    ),
}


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
    """By name: 'authors' if the job has a checkout, 'paper', and 'fast' if that recipe exists."""
    workload = WORKLOADS[job.method]
    paper = [f"{job.method}/{workload.recipe}", f"batch_size={workload.batch_size}", *workload.keys]
    fast = [f"{job.method}/fast.yaml", *workload.keys]

    estimates = {}
    if job.reference:
        estimates["authors"] = in_a_fresh_process(estimate_authors, job._replace(words=paper))
    estimates["paper"] = in_a_fresh_process(_estimate_ours, job._replace(words=paper))
    if (ROOT / "cfgs" / fast[0]).is_file():
        estimates["fast"] = in_a_fresh_process(_estimate_ours, job._replace(words=fast))
    return estimates


def _estimate_ours(job: Job) -> Figures:
    hide_gpus()
    return estimate(job.words)

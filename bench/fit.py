"""Whether a method's finetune.yaml fits a card, by a count of live tensors in a real pass."""

from collections.abc import Iterator
from typing import Any

import torch

from bench.probes import Figures, LiveTensors
from bench.script import Loop, run_script, settings
from bench.workers import Job


def count_finetune(job: Job) -> Figures:
    """At the worst moment: a later pass of a step, when gradients and Adam's moments exist too."""
    words = [f"{job.method}/finetune.yaml", f"log_dir={job.folder / 'finetune'}", "num_workers=0"]
    words += ["pretrained=null", "training_data_path=builtin", f"device={job.device.type}"]
    cfg, moments = settings(job.method, words + job.module.finetune_keys(job.folder)), []

    def feed(loop: Loop) -> Iterator[Any]:
        assert loop.run.accumulation > 1, "or the pass would be followed by a step"
        for parameter in (p for p in loop.model.parameters() if p.requires_grad):
            parameter.grad = torch.zeros_like(parameter)
            moments.append(2 * parameter.nbytes)
        batch = next(loop.batches)
        live.peak = live.now
        yield batch

    with LiveTensors() as live:
        run_script(job.method, cfg, feed)
    return {"gib": (live.peak + sum(moments)) / 2**30, "batch_size": cfg.batch_size}

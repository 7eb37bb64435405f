"""The keys that mean the same in every script. A field's comment is its line in `--help`."""

from dataclasses import dataclass, field
from typing import Literal

from common.schedule import Schedule
from common.typed import Count, Index, Positive


@dataclass
class RunConfig:
    log_dir: str = "train_log"  # the run folder; a run that is already there is resumed
    seed: Index = 0  # fixes the first weights, the order of samples and their augmentation
    log_level: str = "INFO"  # DEBUG, INFO, WARNING or ERROR; a leading "logging." is accepted
    log_every: Count = 10  # steps between log lines

    n_total_epoch: Count = 600  # raise it to extend a finished run
    minibatch_per_epoch: Count | None = 500  # optimiser steps; null: one pass over the data
    batch_size: Count = 2  # samples per process and forward pass
    total_batch_size: Count | None = None  # per step, by accumulation; null: no accumulation
    base_lr: Positive = 4e-4  # the peak learning rate
    schedule: Schedule = field(default_factory=Schedule)

    mixed_precision: bool | Literal["fp16", "bf16"] = False  # fp16, bf16; true: bf16 if native
    compile: bool = False  # run the training pass through torch.compile
    checkpoint_activations: bool = False  # recompute them in backward: less memory, more time
    num_workers: Index = 4  # loader processes for each training process
    device: Literal["auto", "cpu", "cuda"] = "auto"  # auto: CUDA if there is a GPU, else cpu

    pretrained: str | None = None  # start at step 0 from a file, a run folder or a published name
    strict_load: bool = True  # false: load the tensors that fit, and report the rest
    freeze: list[str] = field(default_factory=list)  # names of modules to hold still
    loadmodel: str | None = None  # continue from a checkpoint's path, an epoch number or "latest"

    model_save_freq_epoch: Count = 1  # epochs between epoch-N.pth files
    keep_last: Index | None = 5  # how many epoch-N.pth files stay; null: all
    save_every_minutes: Positive | None = 30.0  # also write latest.pth this often within an epoch
    validate_every: Positive = 1.0  # epochs, fractions allowed; also at the first and last step
    early_stop: Count | None = None  # stop after this many validations without a better score
    stop_after_steps: Count | None = None  # stop and save at this step; the schedule is unchanged

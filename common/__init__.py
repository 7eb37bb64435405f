"""The runtime under every training script. It does chores, and never runs the script's loop."""

from common.batches import shard, train_batches
from common.batchnorm import recomputed
from common.checkpoints import Checkpoints
from common.config import load_config, parse_command_line
from common.errors import UserError, clean_errors
from common.mixture import Mixture
from common.processes import Processes, join_processes
from common.run import Run, logger, start
from common.schedule import Schedule
from common.settings import RunConfig
from common.typed import Amount, Count, Index, Positive, Share
from common.update import StepGuard, distribute, evaluating, set_lr, sync_gradients
from common.worklog import Worklog

__all__ = [
    "Amount", "Checkpoints", "Count", "Index", "Mixture", "Positive", "Processes", "Run",
    "RunConfig", "Schedule", "Share", "StepGuard", "UserError", "Worklog", "clean_errors",
    "distribute", "evaluating", "join_processes", "load_config", "logger", "parse_command_line",
    "recomputed", "set_lr", "shard", "start", "sync_gradients", "train_batches",
]  # fmt: skip

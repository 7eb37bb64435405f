"""The runtime under every training script. It does chores, and never runs the script's loop."""

from common.batches import Mixture, train_batches
from common.checkpoints import Checkpoints
from common.config import load_config, parse_command_line
from common.errors import UserError, clean_errors
from common.processes import Processes, join_processes
from common.run import Run, RunConfig, logger, start
from common.schedule import Schedule
from common.typed import Amount, Count, Index, Positive, Share
from common.update import EMA, StepGuard, distribute, set_lr, sync_gradients
from common.worklog import Worklog

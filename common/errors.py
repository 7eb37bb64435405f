"""Errors that the user can mend: one message, no traceback."""

import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_MEMORY = re.compile("MemoryError|out of memory|allocate memory|signal: (Killed|Bus error)")
LESS_MEMORY = (
    "out of memory. Lower batch_size (total_batch_size keeps the step as it is), image_height, "
    "image_width or num_workers; or set checkpoint_activations=true or mixed_precision=true"
)
TIMED_OUT = re.compile(r"Timed out (waiting|after) \d+|wait timeout after")  # gloo, and the store
MORE_TIME = (
    "this process waited too long for another. If that one was still at work, as on a download or "
    "a scan of the data, raise timeout_minutes"
)


class UserError(Exception):
    """Its message names the file or key, the cause and, where there is one, the remedy."""


def printable(text: str) -> str:
    """A file's name can neither steer the terminal nor pass for a line of its own."""
    return "\n  ".join(x if x.isprintable() else repr(x)[1:-1] for x in text.split("\n"))


@contextmanager
def clean_errors() -> Iterator[None]:
    """End the program with one message, as the last thing on screen."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError):
            message = f"error: {printable(str(error))}"
        elif isinstance(error, OSError) and error.errno:  # such as a full disk
            message = f"error: the system refused: {error}"
        elif NO_MEMORY.search(repr(error)):
            message = f"error: {LESS_MEMORY} ({repr(error)[:200]})"
        elif isinstance(error, RuntimeError) and TIMED_OUT.search(str(error)):
            message = f"error: {MORE_TIME} ({repr(error)[:200]})"
        else:
            raise
        # torchrun follows our output with its own traceback, and then quotes this file.
        if report := os.environ.get("TORCHELASTIC_ERROR_FILE"):
            record = {"message": message, "extraInfo": {"timestamp": str(int(time.time()))}}
            Path(f"{report}.tmp").write_text(json.dumps({"message": record}))
            os.replace(f"{report}.tmp", report)
        sys.exit(message if os.environ.get("LOCAL_RANK", "0") == "0" else 1)

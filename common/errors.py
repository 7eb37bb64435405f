"""Errors that the user can mend: one message, no traceback."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UserError(Exception):
    """Its message names the file or key, the cause and, where there is one, the remedy."""


@contextmanager
def clean_errors() -> Iterator[None]:
    """End the program with a UserError's message as the last thing on screen."""
    try:
        yield
    except UserError as error:
        message = f"error: {error}"
        # torchrun follows our output with its own traceback, and then quotes this file.
        if report := os.environ.get("TORCHELASTIC_ERROR_FILE"):
            record = {"message": message, "extraInfo": {"timestamp": str(int(time.time()))}}
            Path(f"{report}.tmp").write_text(json.dumps({"message": record}))
            os.replace(f"{report}.tmp", report)
        sys.exit(message if os.environ.get("LOCAL_RANK", "0") == "0" else 1)

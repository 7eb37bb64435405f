"""What every `check` shares: which samples it reads, and its verdict."""

from collections import Counter
from pathlib import Path

from common import UserError, logger
from common.errors import printable
from common.files import atomic_write
from methods.tools.sources import BUILTIN, Found, spread

CHECK_PICTURES = 4  # per source, of each kind
BUILTIN_CHECKED = 16  # generated scenes have no files that could be bad


def checked_indices(found: Found, most: int | None) -> list[int]:
    count = len(found.samples)
    return spread(count, BUILTIN_CHECKED if found.source.path == BUILTIN else most or count)


def most_common(counts: Counter[str]) -> str:
    return ", ".join(f"{k} ({n})" for k, n in counts.most_common(5)) + ", ..." * (len(counts) > 5)


def conclude_check(lines: list[str], faults: list[str], out: Path) -> None:
    """Write report.txt, and raise a UserError if there are faults."""
    verdict = "unfit to train on:\n" + "\n".join(faults) if faults else "fit to train on"
    report = [*lines, f"The data is {verdict}"]
    with atomic_write(out / "report.txt") as file:
        file.write("".join(f"{printable(line)}\n" for line in report).encode())
    if faults:
        raise UserError(f"the data is {verdict}")
    logger.info(f"The data is {verdict}. Look at the pictures in {out}")

"""List files: one sample a line, its paths separated by whitespace, commas, semicolons or tabs."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from common import UserError
from common.files import read_text

_WORD = re.compile(r'"([^"]*)"|(\S+)')
_FILE = re.compile(r".\.[A-Za-z]\w{1,4}$")


def read_list(path: Path, columns: Sequence[str], required: int) -> Iterator[list[str]]:
    """Each row's files, in the order of `columns`, of which the first `required` must be there.

    Relative paths start at the list's folder. A header row that names the columns sets their order.
    """
    order = None
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip(' \t,;"') or line.lstrip().startswith("#"):
            continue
        where = f"{path}, line {number}"
        fields = _split(line.strip())
        if order is None and not any(_FILE.search(field) for field in fields):
            order = _header_order(fields, columns)
            continue
        if not required <= len(fields) <= len(columns):
            raise UserError(
                f"{where}: expected the files {', '.join(columns[:required])}, found "
                f"{len(fields)} field(s); put quotes round a path with spaces"
            )
        order = order or []
        if len(order) == len(fields):
            fields = [fields[index] for index in order]
        yield [_locate(field, path.parent, where) for field in fields]


def _split(line: str) -> list[str]:
    """By the separator that leaves most file names, and nothing else: paths may hold the others."""
    by_spaces = [quoted or bare for quoted, bare in _WORD.findall(line)]
    attempts = []
    for separator in "\t;,":
        try:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        fields = [field.strip() for field in fields if field.strip()]
        if len(fields) > 1:
            attempts.append(fields)
    attempts.append(by_spaces)
    plausible = [names for names in attempts if all(map(_FILE.search, names))]
    return max(plausible, key=len, default=attempts[0])


def _header_order(names: list[str], columns: Sequence[str]) -> list[int]:
    """Where each column stands; nothing for a header in other words, which keeps the order."""
    keys = [re.sub(r"[\s_-]*(image|img|path|file)s?[\s_-]*", "", name.lower()) for name in names]
    wanted = columns[: len(keys)]
    places = [
        next((i for i, key in enumerate(keys) if key and c.startswith(key)), -1) for c in wanted
    ]
    return places if sorted(places) == list(range(len(keys))) else []


def _locate(field: str, folder: Path, where: str) -> str:
    file = os.path.join(folder, os.path.expanduser(field.replace("\\", "/")))
    if not os.path.isfile(file):
        raise UserError(f"{where}: there is no file {file}; paths start at the list's folder")
    return file

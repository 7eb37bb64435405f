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
_NUMBER_OR_NONE = re.compile(r"[\d.]+|None")  # in the authors' depth lists


def read_list(path: Path, columns: Sequence[str], required: int) -> Iterator[list[str]]:
    """Each row's files, which must exist. Relative paths start at the list's folder."""
    for where, fields in read_rows(path, columns, required):
        yield [locate(field, path.parent, where) for field in fields]


def read_rows(path: Path, columns: Sequence[str], required: int) -> Iterator[tuple[str, list[str]]]:
    """Each row's place, for messages, and its fields in the order of `columns`.

    The first `required` must be there. A header row that names the columns sets their order.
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
        yield where, fields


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
    plausible = [row for row in attempts if _FILE.search(row[0]) and all(map(_is_field, row))]
    return max(plausible, key=len, default=attempts[0])


def _is_field(text: str) -> bool:
    return bool(_FILE.search(text) or _NUMBER_OR_NONE.fullmatch(text))


def _header_order(names: list[str], columns: Sequence[str]) -> list[int]:
    """Where each column stands; nothing for a header in other words, which keeps the order."""
    keys = [re.sub(r"[\s_-]*(image|img|path|file)s?[\s_-]*", "", name.lower()) for name in names]
    keys = ["image" if key in ("", "rgb", "color", "colour") else key for key in keys]
    wanted = columns[: len(keys)]
    places = [next((i for i, key in enumerate(keys) if c.startswith(key)), -1) for c in wanted]
    return places if sorted(places) == list(range(len(keys))) else []


def locate(field: str, folder: Path, where: str) -> str:
    field = os.path.expanduser(field.replace("\\", "/"))
    # NYU's usual list starts its relative paths with a slash.
    for file in (os.path.join(folder, field), os.path.join(folder, field.lstrip("/"))):
        if os.path.isfile(file):
            return file
    raise UserError(
        f"{where}: there is no file {os.path.join(folder, field)}; paths start at {folder}"
    )

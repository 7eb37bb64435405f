"""Settings from three layers: the dataclass's defaults, a YAML file, then `key=value`."""

import dataclasses
import inspect
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml

from common.errors import UserError
from common.files import read_text
from common.typed import Patch, convert, to_plain

C = TypeVar("C")
OVERRIDE = re.compile(r"(?:--)?([A-Za-z_][\w.]*)=(.*)", re.DOTALL)
_NULLS = dict.fromkeys(("", "~", "null", "Null", "NULL", "None"))
MOST_LEVELS, MOST_VALUES = 32, 100_000  # in one YAML text, with its aliases written out


def parse_command_line(kind: type[C], default: Path, argv: Sequence[str] | None = None) -> C:
    """`[CONFIG.yaml] [key=value ...]`, or `--help`."""
    words = sys.argv[1:] if argv is None else argv
    if {"-h", "--help"} & set(words):
        print(f"{sys.modules[kind.__module__].__doc__ or ''}\nKeys, with their defaults:\n")
        print("\n".join(describe(kind())))
        sys.exit()
    files = [word for word in words if not OVERRIDE.fullmatch(word)]
    if len(files) > 1 or any(word.startswith("-") for word in files):
        raise UserError(f"expected [CONFIG.yaml] [key=value ...], got: {' '.join(files)}")
    # An installed script also finds the cfgs/ that came with it.
    places = [root / file for file in files for root in (Path(), default.parents[1])] or [default]
    path = next(filter(Path.exists, places), places[0])
    return load_config(kind, path, [word for word in words if word not in files])


def load_config(kind: type[C], path: Path, overrides: Sequence[str] = ()) -> C:
    cfg = kind()
    for file, values in with_bases(path.expanduser()):
        try:
            cfg = convert(kind, values, current=cfg)
        except UserError as error:
            raise UserError(f"{file}: {error}") from None
    return override(cfg, overrides)


def override(cfg: C, words: Sequence[str]) -> C:
    """A copy of `cfg` with each `key=value` applied. Keys are dotted for nested settings."""
    for word in words:
        if not (match := OVERRIDE.fullmatch(word)):
            raise UserError(f"expected key=value, got: {word}")
        key, text = match[1], match[2].strip()
        # Only lists, maps and quotes go through YAML: a path may hold '#', '*' or ': '.
        value = _parse_yaml(text, key) if text[:1] in tuple("[{'\"") else _NULLS.get(text, text)
        for name in reversed(key.split(".")):
            value = Patch({name: value})
        cfg = convert(type(cfg), value, current=cfg)
    return cfg


def with_bases(path: Path, *children: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    if path.resolve() in children or len(children) > MOST_LEVELS:
        raise UserError(f"{path} is its own base, or lies over {MOST_LEVELS} bases deep")
    values = _parse_yaml(read_text(path, most_mib=1), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold 'key: value' lines, with a space after each colon")
    if base := values.pop("base", None):
        base = Path(convert(str, base, f"{path}: base").replace("\\", "/")).expanduser()
        # Beside the file, or else from the working folder, as a copied recipe would name it.
        found = next(filter(Path.is_file, [path.parent / base, base]), path.parent / base)
        yield from with_bases(found, *children, path.resolve())
    yield path, values


def _parse_yaml(text: str, where: str) -> Any:
    """Scalars stay text. YAML's own guesses read `4e-4` as text, `010` as 8 and `no` as False."""
    seen = iter(range(MOST_VALUES))

    def plain(node: yaml.Node, level: int = 0) -> Any:
        if level > MOST_LEVELS or next(seen, None) is None:
            raise RecursionError
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _NULLS.get(node.value, node.value)
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, level + 1) for item in node.value]
        values = {}
        for name, item in node.value:
            if str(name.value) in values:
                line = name.start_mark.line + 1
                raise UserError(f"{where}, line {line}: '{name.value}' is given twice")
            values[str(name.value)] = plain(item, level + 1)
        return values

    try:
        root = yaml.compose(text.expandtabs(4), Loader=yaml.BaseLoader)
        return None if root is None else plain(root)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where += f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{where}: not valid YAML: {getattr(error, 'problem', error)}") from None
    except RecursionError:
        raise UserError(f"{where} has over {MOST_LEVELS} levels or {MOST_VALUES} values") from None


def describe(cfg: Any, prefix: str = "") -> Iterator[str]:
    """A line for each key: its value, and the comment that follows its field in the source."""
    comments: dict[str, str] = {}
    for owner in filter(dataclasses.is_dataclass, reversed(type(cfg).__mro__)):
        comments |= re.findall(r"^ +(\w+): .*?  # (.*)$", inspect.getsource(owner), re.MULTILINE)
    for name, value in vars(cfg).items():
        if dataclasses.is_dataclass(value):
            yield from describe(value, f"{prefix}{name}.")
        else:
            setting = f"{prefix}{name}={json.dumps(to_plain(value))}"
            yield f"  {setting:<36} {comments.get(name, '')}"

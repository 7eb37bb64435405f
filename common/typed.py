"""Plain values to typed settings. Text is converted by the declared type, never by its look."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from common.errors import UserError

# A bounded number: its type, the least and greatest value, and how an error message says that.
Count = Annotated[int, 1, math.inf, "1 or more"]
Index = Annotated[int, 0, math.inf, "0 or more"]
Positive = Annotated[float, 1e-300, 1e300, "above 0 and finite"]
Amount = Annotated[float, 0, 1e300, "0 or more and finite"]
Share = Annotated[float, 0, 1, "from 0 to 1"]
Timeout = Annotated[float, 0.01, 10_080, "from 0.01 to 10080, which is a week"]  # in minutes

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


class Patch(dict[str, Any]):
    """From a dotted key: changes some fields of the current value, even in a union."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """' (did you mean …?)', or nothing when no choice is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" (did you mean '{close[0]}'?)" if close else ""


def convert(kind: Any, value: Any, key: str = "", current: Any = None) -> Any:
    """`value` as type `kind`. A dataclass keeps the fields of `current` that `value` leaves out."""
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        number_type, least, greatest, wording = args
        if not least <= (number := convert(number_type, value, key)) <= greatest:
            raise UserError(f"{key} must be {wording}, not {value}")
        return number
    if origin in (typing.Union, types.UnionType):
        return _convert_union(args, value, key, current if isinstance(value, Patch) else None)
    if dataclasses.is_dataclass(kind):
        return _convert_fields(kind, value, key, current)
    if origin is list:
        items = value if isinstance(value, list) else [] if value is None else [value]
        return [convert(args[0], item, f"{key}[{i}]") for i, item in enumerate(items)]
    if origin is tuple:
        if not isinstance(value, list) or len(value) != len(args):
            raise UserError(f"{key} must be a list of {len(args)} values, not {value!r}")
        return tuple(convert(part, item, key) for part, item in zip(args, value, strict=True))
    if origin is Literal:
        if value not in args:
            raise UserError(f"{key} must be one of {', '.join(args)}, not {value!r}")
        return value
    try:
        return _convert_scalar(kind, value)
    except (ValueError, KeyError):
        raise UserError(f"{key} must be {_NAMES[kind]}, not {value!r}") from None


def _convert_scalar(kind: type, value: Any) -> Any:
    if value is None or isinstance(value, list | dict):
        raise ValueError
    text = str(value)
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if kind is str or (kind is int and text.lstrip("+-").isdigit()):
        return kind(text)
    number = float(text.lower().replace(".inf", "inf"))
    if math.isnan(number) or (kind is int and not number.is_integer()):
        raise ValueError
    return kind(number)


def _convert_union(options: tuple[Any, ...], value: Any, key: str, current: Any) -> Any:
    if value is None and type(None) in options:
        return None
    options = tuple(option for option in options if option is not type(None))

    def has_its_shape(option: Any) -> bool:
        shape = typing.get_origin(option) in (list, tuple), dataclasses.is_dataclass(option)
        return shape == (isinstance(value, list), isinstance(value, dict))

    complaints = []
    for option in list(filter(has_its_shape, options)) or options[:1]:
        try:
            return convert(option, value, key, current)
        except UserError as error:
            complaints.append(str(error))
    raise UserError("; or ".join(complaints))


def _convert_fields(kind: Any, value: Any, key: str, current: Any) -> Any:
    hints = typing.get_type_hints(kind, include_extras=True)
    if isinstance(current, list):
        raise UserError(f"{key} is a list; give the whole of it, as {key}='[...]'")
    if current is not None and not isinstance(current, kind):
        current = _convert_fields(kind, current, key, None)
    if not isinstance(value, dict):  # a bare value stands for the first field
        value = {next(iter(hints)): value}
    prefix = f"{key}." if key else ""
    values = dict(vars(current)) if current is not None else {}
    for name, item in value.items():
        if name not in hints:
            hint = nearest(name, hints) or "; --help lists the keys"
            raise UserError(f"unknown key '{prefix}{name}'{hint}")
        values[name] = convert(hints[name], item, prefix + name, values.get(name))
    try:
        return kind(**values)
    except TypeError:  # only a first field may lack a default
        raise UserError(f"{key} needs a '{next(iter(hints))}'") from None


def to_plain(value: Any) -> Any:
    """Settings as dicts, lists and scalars, which YAML and `weights_only` loading both take."""
    if dataclasses.is_dataclass(value):
        return {name: to_plain(item) for name, item in vars(value).items()}
    return [to_plain(item) for item in value] if isinstance(value, list | tuple) else value

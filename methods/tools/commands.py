"""The command line that every `python -m methods.<name>` has."""

import argparse
import dataclasses
import logging
import sys
from pathlib import Path
from typing import Any, TypeVar

from common import UserError, logger
from common.config import OVERRIDE, describe, override
from common.typed import convert

C = TypeVar("C")


def parse_command(method: str, inputs: list[str], settings: type) -> argparse.Namespace:
    """`inputs` names what `predict` takes. The result's `overrides` are the key=value words."""
    keys = "keys, given as key=value:\n" + "\n".join(describe(settings()))
    parser = argparse.ArgumentParser(prog=f"python -m methods.{method}")
    commands = parser.add_subparsers(dest="command", required=True)
    meanings = {
        "weights": "a checkpoint, a run folder, an authors' file or a published model's name",
        "data": "'builtin', a folder, a list file, or a YAML list of sources",
        "folder": "where to write",
    }

    def add(
        name: str, summary: str, *positionals: str, has_keys: bool = True
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=keys if has_keys else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        for positional in positionals:
            command.add_argument(positional, help=meanings.get(positional, "a file or a folder"))
        if "folder" not in positionals:
            command.add_argument("--out", type=_path, required=True, help="where to write")
        return command

    add("predict", "write results for unlabelled input", "weights", *inputs)
    add("evaluate", "score weights on labelled data; also under torchrun -m", "weights", "data")
    add("check", "inspect data; exits with 1 if it is unfit to train on", "data")
    export = add("export", "write the weights alone", "weights", has_keys=False)
    export.add_argument("--format", choices=["authors", "safetensors"], default="authors")
    add("sample-data", "write unseen built-in scenes as plain folders", "folder")

    words = sys.argv[1:]
    overrides = [word for word in words if OVERRIDE.fullmatch(word) and not word.startswith("-")]
    arguments = parser.parse_args([word for word in words if word not in overrides])
    arguments.overrides = overrides
    logger.addHandler(logging.StreamHandler(sys.stdout))
    logger.setLevel(logging.INFO)
    return arguments


def settings_from(kind: type[C], config: dict[str, Any], overrides: list[str]) -> C:
    """The defaults, then what a checkpoint's config says of them, then the command line."""
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    saved = convert(kind, {name: value for name, value in config.items() if name in names})
    return override(saved, overrides)


def refuse_overwrite(target: Path, source: Path) -> None:
    if target.exists() and target.samefile(source):
        raise UserError(f"{target} is the input; give another --out")


def _path(text: str) -> Path:
    return Path(text).expanduser()

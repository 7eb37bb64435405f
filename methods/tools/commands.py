"""The command line that every `python -m methods.<name>` has."""

import argparse
import dataclasses
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from common import Index, Processes, UserError, clean_errors, join_processes, logger
from common.config import OVERRIDE, describe, override, with_bases
from common.processes import TIMEOUT_MINUTES
from common.typed import Timeout, convert, to_plain

C = TypeVar("C")
INSTALLED = Path(__file__).parents[2]  # the folder that holds cfgs/
OF_THE_DATA = ("label_scale", "intrinsics", "near", "far")
# These describe the machine or the data that trained the weights, not the weights.
NOT_INHERITED = {"device", "num_workers", "timeout_minutes", *OF_THE_DATA}
FORMATS = {".safetensors": "safetensors", ".onnx": "onnx"}  # any other suffix: authors
OF_THE_FILE = ("ema", "tile_order")  # these say how to read the weights


@dataclasses.dataclass
class MachineSettings:
    device: Literal["auto", "cpu", "cuda"] = "auto"  # auto: CUDA if there is a GPU, else cpu
    num_workers: Index | None = 2  # evaluate: loader processes; null: by the cores
    timeout_minutes: Timeout = TIMEOUT_MINUTES  # evaluate: how long a process waits for the others


def run_command(
    method: str, inputs: list[str], settings: type, *commands: Callable[[argparse.Namespace], None]
) -> None:
    """`inputs` names what `predict` takes. `commands`: run_predict, run_check and so on."""
    with clean_errors():
        arguments = _parse_command(method, inputs, settings)
        by_name = {command.__name__: command for command in commands}
        by_name[f"run_{arguments.command.replace('-', '_')}"](arguments)


def _parse_command(method: str, inputs: list[str], settings: type) -> argparse.Namespace:
    """The result's `overrides` are the key=value words."""
    keys = "keys, given as key=value:\n" + "\n".join(describe(settings()))
    parser = argparse.ArgumentParser(prog=f"python -m methods.{method}")
    commands = parser.add_subparsers(dest="command", required=True)
    meanings = {
        "weights": "a checkpoint, a run folder, an authors' file or a published model's name",
        "data": "'builtin', a folder, a list file, or a YAML list of sources",
        "folder": "where to write",
    }

    def add(name: str, summary: str, *positionals: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=keys,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        for positional in positionals:
            meaning = meanings.get(positional, "a file or a folder")
            command.add_argument(positional, help=meaning, nargs={"input": "+"}.get(positional))
        if "folder" not in positionals:
            command.add_argument("--out", type=_path, required=True, help="where to write")
        return command

    add("predict", "write results for unlabelled input", "weights", *inputs)
    add("evaluate", "score weights on labelled data; also under torchrun -m", "weights", "data")
    add("check", "tell if data is fit to train on; a CONFIG.yaml after it gives the keys", "data")
    export = add("export", "write the weights alone, or a graph for deployment", "weights")
    export.add_argument(
        "--format", choices=["authors", *FORMATS.values()], help="default: by --out's suffix"
    )
    add("sample-data", "write unseen built-in scenes as plain folders", "folder")

    words = sys.argv[1:]
    overrides = [
        word
        for word in words
        if OVERRIDE.fullmatch(word) and not word.startswith("-") and not os.path.exists(word)
    ]
    words = [word for word in words if word not in overrides]
    # argparse would not find an optional positional after --out.
    configs = [word for word in words if words[0] == "check" and word.endswith((".yaml", ".yml"))]
    arguments = parser.parse_args([word for word in words if word not in configs])
    arguments.overrides = [key for file in configs for key in _keys_in(file, settings)] + overrides
    if arguments.command == "export":
        _settle_format(arguments, settings)
    logger.addHandler(logging.StreamHandler(sys.stdout))
    logger.setLevel(logging.INFO)
    return arguments


def _keys_in(file: str, settings: type) -> Iterator[str]:
    """Those of a script's config that the command has too, as key=value."""
    path = next(filter(Path.exists, [_path(file), INSTALLED / file]), _path(file))
    names = {field.name for field in dataclasses.fields(settings)}
    for _, values in with_bases(path):
        for key in filter(names.__contains__, values):
            yield f"{key}={json.dumps(values[key], ensure_ascii=False)}"


def _settle_format(arguments: argparse.Namespace, settings: type) -> None:
    by_suffix = FORMATS.get(arguments.out.suffix.lower(), "authors")
    if (form := arguments.format or by_suffix) != by_suffix:
        suffix = ".pth" if form == "authors" else f".{form}"
        raise UserError(f"--format {form} does not go with {arguments.out}; end it in {suffix}")
    arguments.format = form
    taken = tuple(f"{key}=" for key in OF_THE_FILE if hasattr(settings, key))
    strange = [word for word in arguments.overrides if not word.startswith(taken)]
    if strange and form != "onnx":
        raise UserError(f"export --format {form} does not take {' '.join(strange)}")


def settings_from(kind: type[C], saved: dict[str, Any], overrides: list[str]) -> C:
    """The defaults, then what a checkpoint's config says of them, then the command line."""
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    kept = {name: saved[name] for name in names - NOT_INHERITED if name in saved}
    return override(convert(kind, kept), overrides)


def with_data(cfg: C, key: str, data: str, saved: dict[str, Any] | None = None) -> C:
    """`cfg` with DATA under `key`. A source of the `saved` run keeps the unit and camera it had;
    with no run, so does one of `cfg` itself."""
    if not os.path.exists(data):  # 'builtin', or sources in YAML
        return override(cfg, [f"{key}={data}"])
    source = None
    unset = [key for key in OF_THE_DATA if vars(cfg).get(key, "") is None]
    if saved is None:
        source = _source_at(data, to_plain(cfg))
    elif "label_scale" in unset and (source := _source_at(data, saved)):
        cfg = convert(type(cfg), {key: saved.get(key) for key in unset}, current=cfg)
    return convert(type(cfg), {key: source or {"path": data}}, current=cfg)


def _source_at(path: str, config: dict[str, Any]) -> dict[str, Any] | None:
    for setting in (config.get("validation_data_path"), config.get("training_data_path")):
        for source in setting if isinstance(setting, list) else filter(None, [setting]):
            source = source if isinstance(source, dict) else {"path": source}
            if _path(source["path"].replace("\\", "/")).resolve() == Path(path).resolve():
                return source
    return None


@contextmanager
def command_processes(device: str, timeout_minutes: float = TIMEOUT_MINUTES) -> Iterator[Processes]:
    """This process alone, or under torchrun all of them; only rank 0 then speaks."""
    processes = join_processes(device, timeout_minutes)
    logger.setLevel(logging.INFO if processes.is_main else logging.ERROR)
    yield processes
    processes.close()


def new_folders(folder: str, *names: str) -> list[Path]:
    """For `sample-data`, which never writes into data that is already there."""
    paths = [_path(folder) / name for name in names]
    if taken := [path for path in paths if path.exists()]:
        raise UserError(f"{taken[0]} exists already; give a new folder")
    return paths


def _path(text: str) -> Path:
    return Path(text).expanduser()

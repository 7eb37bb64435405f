"""python -m methods.moge predict | evaluate | check | export | sample-data"""

from argparse import Namespace

import common
from common.files import atomic_write
from methods.moge.check import check
from methods.moge.data import finder, validation_sets
from methods.moge.predict import predict
from methods.moge.scoring import score
from methods.moge.settings import CommandSettings, MoGeSource
from methods.moge.weights import build, export, read_weights
from methods.tools.commands import (
    command_processes,
    new_folders,
    parse_command,
    settings_from,
    with_data,
)
from methods.tools.scores import table, write_report
from methods.tools.sources import BUILTIN
from methods.tools.weights import Weights
from methods.vision.images import write_png
from methods.vision.labels import write_npy

QUICK_START_SIZE = {"image_height": 48, "image_width": 64}


def opened(arguments: Namespace) -> tuple[Weights, CommandSettings]:
    typed = settings_from(CommandSettings, {}, arguments.overrides)
    weights = read_weights(arguments.weights, typed.ema)
    return weights, settings_from(CommandSettings, weights.config, arguments.overrides)


def run_predict(arguments: Namespace) -> None:
    weights, cfg = opened(arguments)
    with command_processes(cfg.device) as processes:
        if processes.is_main:
            model, focal = (
                build(weights, cfg, processes.device),
                cfg.intrinsics and cfg.intrinsics[0],
            )
            predict(model, arguments.input, arguments.out, cfg, focal)


def run_evaluate(arguments: Namespace) -> None:
    weights, cfg = opened(arguments)
    cfg = with_data(cfg, "validation_data_path", arguments.data, weights.config)
    with command_processes(cfg.device) as processes:
        model = build(weights, cfg, processes.device)
        report = score(model, validation_sets(cfg, "DATA"), cfg, processes, cfg.num_workers)
        if processes.is_main:
            print(table(report.metrics))
            write_report(report, arguments.out)


def run_check(arguments: Namespace) -> None:
    cfg = settings_from(CommandSettings, {}, arguments.overrides)
    check(with_data(cfg, "training_data_path", arguments.data), arguments.out)


def run_export(arguments: Namespace) -> None:
    export(opened(arguments)[0], arguments.format, arguments.out)


def run_sample_data(arguments: Namespace) -> None:
    cfg = settings_from(CommandSettings, QUICK_START_SIZE, arguments.overrides)
    scenes = finder(cfg).builtin(MoGeSource(BUILTIN), "sample")
    images, labels, cameras = new_folders(arguments.folder, "image", "depth", "intrinsics")
    for scene in scenes:
        view = scene.view()
        write_png(images / f"{scene.name}.png", view.image)
        write_npy(labels / f"{scene.name}.npy", view.depth)
        with atomic_write(cameras / f"{scene.name}.txt") as file:
            file.write("".join("{} {} {}\n".format(*row) for row in view.K).encode())
    print(f"Wrote {len(scenes)} frames to {arguments.folder}")


COMMANDS = {
    "predict": run_predict,
    "evaluate": run_evaluate,
    "check": run_check,
    "export": run_export,
    "sample-data": run_sample_data,
}

if __name__ == "__main__":
    with common.clean_errors():
        parsed = parse_command("moge", ["input"], CommandSettings)
        COMMANDS[parsed.command](parsed)

"""`predict`: depth for unlabelled images; with intrinsics, a point cloud too."""

from collections.abc import Sequence
from pathlib import Path

from common import UserError, logger
from methods.tools.commands import report_failed_inputs
from methods.vision.cameras import camera_matrix, depth_to_points
from methods.vision.finding import input_files
from methods.vision.images import IMAGE_SUFFIXES, read_image, size_text, write_png
from methods.vision.labels import write_npy
from methods.vision.pictures import colourize, value_range
from methods.vision.ply import write_points
from methods.zoedepth.model import ZoeDepth
from methods.zoedepth.settings import CommandSettings


def predict(model: ZoeDepth, inputs: Sequence[str], out: Path, cfg: CommandSettings) -> None:
    files, problems = input_files(inputs, IMAGE_SUFFIXES), []
    for stem, file in files.items():
        try:
            image = read_image(Path(file))
        except UserError as error:
            problems.append(str(error))
            continue
        depth = model.predict(image)
        near, far = value_range(depth)
        write_npy(out / f"{stem}.depth.npy", depth)
        write_png(out / f"{stem}.depth.png", colourize(depth, (near, far)))
        if cfg.intrinsics:
            points = depth_to_points(depth, camera_matrix(*cfg.intrinsics))
            write_points(out / f"{stem}.ply", points.reshape(-1, 3), image.reshape(-1, 3))
        logger.info(f"{out / stem}.depth.npy: {size_text(image)}, {near:.2f} to {far:.2f} m")
    report_failed_inputs(problems, len(files))

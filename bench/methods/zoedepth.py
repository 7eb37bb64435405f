"""ZoeDepth on DINOv2, beside Depth Anything's metric trainer."""

import itertools
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, autocast, nn

from bench.methods import FILES, scenes, write_image
from bench.workers import Job
from methods.zoedepth import recolour
from methods.zoedepth.cores import SHAPES

REFERENCE = "github.com/LiheYoung/Depth-Anything at 1d03336"
LANDMARK, VARIANTS = "metric_depth/train_mono.py", ("dinov2",)


def workload(variant: str, on_gpu: bool) -> list[str]:
    sizes = ["image_height=392", "image_width=518", "label_size=[480, 640]"]
    model = ["core=dinov2_large"] if on_gpu else ["core=dinov2_small", "batch_size=1"]
    return ["zoedepth/depth_anything_indoor.yaml", *sizes, *model]


def finetune_keys(folder: Path) -> list[str]:
    """What the published weights would tell, and the recipe's largest sizes."""
    return ["core=beit_large", "image_height=384", "image_width=512", "label_size=[480, 640]"]


def write_data(folder: Path, variant: str) -> list[str]:
    """As BTS prepared NYU Depth v2."""
    for number, scene in scenes():
        view = scene.view(480, 640)
        millimetres = np.where(view.depth < 10, 1000 * view.depth, 0).astype(np.uint16)
        write_image(folder / f"rgb_{number}.jpg", view.image)
        write_image(folder / f"depth_{number}.png", millimetres)
    rows = (f"rgb_{number}.jpg depth_{number}.png 518.8579\n" for number in range(FILES))
    (folder / "train.txt").write_text("".join(rows))
    return [f"training_data_path={folder / 'train.txt'}", "label_scale=1000"]


class Authors:
    def __init__(self, job: Job, cfg: Any) -> None:
        job.use_reference("metric_depth")
        self.cfg, self.device = cfg, job.device
        self.config = import_module("zoedepth.utils.config").get_config("zoedepth", "train", "nyu")
        self.config.multigpu = False
        self.cores = import_module("zoedepth.models.base_models.depth_anything")
        self.heads = import_module("zoedepth.models.zoedepth.zoedepth_v1")
        self.trainers = import_module("zoedepth.trainers.zoedepth_trainer")

    def build(self, batch: dict[str, Tensor]) -> nn.Module:
        image, depth = recolour(batch["image"], batch["colour"]), batch["depth"]
        self.batch = {"image": image, "depth": depth, "mask": depth > 0, "dataset": ["nyu"]}
        # Their builder knows only ViT-L, and insists on its weights.
        shape, size = SHAPES[self.cfg.core], [self.cfg.image_height, self.cfg.image_width]
        letter = self.cfg.core.removeprefix("dinov2_")[0]
        dpt = self.cores.DPT_DINOv2(f"vit{letter}", shape.decoder_width, False, shape.channels)
        core = self.cores.DepthAnythingCore(dpt, True, keep_aspect_ratio=False, img_size=size)
        core.output_channels = [shape.decoder_width] * 5
        model = self.heads.ZoeDepth(core, **self.config).to(self.device)
        self.trainer = self.trainers.Trainer(self.config, model, range(10**5), device=self.device)
        self.trainer.should_log = False
        return model

    def step(self, autocast: autocast, checking: bool) -> Tensor:
        vars(self.trainers.amp)["autocast"] = lambda enabled: autocast  # theirs is float16
        losses = self.trainer.train_on_batch(self.batch, 0)
        self.trainer.raise_if_nan(losses)
        self.trainer.scheduler.step()
        return losses["SILog"]

    def samples(self, folder: Path) -> Iterator[Any]:
        data = import_module("zoedepth.data.data_mono")
        self.config.data_path = self.config.gt_path = str(folder)
        self.config.filenames_file = str(folder / "train.txt")
        frames = data.DataLoadPreprocess(
            self.config, "train", data.preprocessing_transforms("train")
        )
        return map(frames.__getitem__, itertools.cycle(range(len(frames))))

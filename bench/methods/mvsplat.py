"""MVSplat's encoder alone: the authors' renderer runs only on CUDA, and under their licence."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import yaml
from torch import Tensor, nn

from bench.methods import scenes
from bench.workers import Job
from common import Processes
from methods.mvsplat.lpips import LPIPS
from methods.mvsplat.scoring import Judges

REFERENCE, LANDMARK = "github.com/donydchen/mvsplat at 175b17a", "config/experiment/re10k.yaml"
VARIANTS = ("mvsplat",)
SCENES, FRAMES = 110, 48  # in the chunk; of fewer scenes our loader would keep the frames


def workload(variant: str, on_gpu: bool) -> list[str]:
    alone = ["start.mvdepth=null", "loss.lpips=0", "score_lpips=false", "use_gsplat=false"]
    views = ["views.gap_start=[8, 8]", f"batch_size={2 if on_gpu else 1}"]
    return ["mvsplat/mvsplat_re10k.yaml", *alone, *views, "image_height=256", "image_width=256"]


def mean_squares(fields: Iterable[Tensor]) -> Tensor:
    """Stands for the renderer and its loss, on both sides."""
    return torch.stack([field.float().square().mean() for field in fields]).sum()


def adapt_script() -> None:
    script = import_module("train_mvsplat")
    vars(script)["render_losses"] = lambda gaussians, *_: {"loss": mean_squares(gaussians[:4])}


def finetune_keys(folder: Path) -> list[str]:
    """What the published weights would tell, and the recipe's largest sizes."""

    def untrained(_: Any, processes: Processes, training: bool) -> Judges:
        """It takes as much memory as the real LPIPS, and no score is made with it."""
        return Judges(LPIPS().requires_grad_(False).to(processes.device), None)

    vars(import_module("train_mvsplat"))["prepare_judges"] = untrained
    return ["network=depthsplat_small", "image_height=256", "image_width=256"]


def write_data(folder: Path, variant: str) -> list[str]:
    """One chunk of 640×360 frames, as RealEstate10K's."""
    views = [scene.view(360, 640) for _, scene in scenes()]
    files = [cv2.imencode(".jpg", view.image[..., ::-1])[1] for view in views]
    cameras = torch.zeros(FRAMES, 18)
    cameras[:, :4], cameras[:, 6:] = torch.tensor([0.5, 0.9, 0.5, 0.5]), torch.eye(4)[:3].flatten()
    cameras[:, 9] = torch.linspace(0, 1, FRAMES)
    chunk = [
        {
            "key": f"scene{number}",
            "cameras": cameras.clone(),
            "images": [torch.tensor(np.ravel(files[n % len(files)])) for n in range(FRAMES)],
        }
        for number in range(SCENES)
    ]
    (folder / "train").mkdir(parents=True)
    torch.save(chunk, folder / "train/000000.torch")
    return [f"training_data_path={folder}", "views.gap_start=[25, 25]"]


class Authors:
    def __init__(self, job: Job, cfg: Any) -> None:
        job.use_reference()
        self.cfg, self.device = cfg, job.device
        self.settings = import_module("omegaconf").OmegaConf.create
        whole = {"mode": "test", "dataset": {"view_sampler": {"num_context_views": 2}}}
        import_module("src.global_cfg").set_cfg(self.settings(whole))
        self.network = import_module("src.model.encoder.encoder_costvolume").EncoderCostVolume
        self.recipe = _read("experiment/re10k")

    def build(self, batch: dict[str, Tensor]) -> nn.Module:
        cameras = {"extrinsics": batch["cam_to_world"], "intrinsics": batch["K_normalized"]}
        self.context = batch | cameras | {"image": batch["images"] / 255}
        settings = _read("model/encoder/costvolume") | self.recipe["model"]["encoder"]
        self.encoder = self.network(self.settings(settings)).to(self.device)
        self.optimizer = torch.optim.Adam(self.encoder.parameters(), self.cfg.base_lr / 25)
        return nn.ModuleDict({"encoder": self.encoder})

    def step(self, autocast: torch.autocast, checking: bool) -> Tensor:
        self.optimizer.zero_grad()
        with autocast:
            gaussians = self.encoder(self.context, 0)
        loss = mean_squares(vars(gaussians).values())
        loss.backward()
        nn.utils.clip_grad_norm_(self.encoder.parameters(), 0.5)
        self.optimizer.step()
        return loss

    def samples(self, folder: Path) -> Iterator[Any]:
        gaps = _read("dataset/view_sampler_dataset_specific_config/bounded_re10k")["dataset"]
        sampler = _read("dataset/view_sampler/bounded") | gaps["view_sampler"]
        own = {"roots": [folder], "view_sampler": sampler, "overfit_to_scene": None}
        settings = self.settings(_read("dataset/re10k") | self.recipe["dataset"] | own)
        scenes = import_module("src.dataset").get_dataset(settings, "train", None)
        while True:
            yield from scenes


def _read(name: str) -> dict[str, Any]:
    return yaml.safe_load(Path(f"config/{name}.yaml").read_text())

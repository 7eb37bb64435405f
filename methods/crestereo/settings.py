"""The keys for stereo data, augmentation and inference, shared by the script and the commands."""

from dataclasses import dataclass, field
from typing import Annotated

from common import Amount, Count, Positive, Share, UserError
from methods.tools.commands import MachineSettings
from methods.tools.sources import Source

Iterations = Annotated[int, 2, 1000, "from 2 to 1000"]
Passes = Annotated[int, 1, 5, "from 1 to 5"]


@dataclass
class Augmentation:
    mirror: Share = 0.5  # chance of mirroring and swapping the views, given a right label
    colour: Share = 0.2  # brightness, contrast and gamma vary this much, in each view on its own
    misalign: Amount = 2.0  # half the time, the right view moves up or down by up to this, px
    scale: tuple[Positive, Positive] = (0.6, 1.0)  # range of the resize before the crop
    occlude: Share = 0.5  # chance of blanking a rectangle of the right view


@dataclass
class Inference:
    iters: Iterations = 20  # refinements in each pass of validation and prediction
    passes: Passes = 2  # each starts from one at half its size; more reach larger disparities
    max_side: Count | None = None  # shrink larger images to this for the network, to save memory


@dataclass
class StereoSource(Source):
    scale: tuple[Positive, Positive] | None = None  # replaces augment.scale for this source


Sources = str | StereoSource | list[str | StereoSource]


@dataclass
class StereoSettings:
    training_data_path: Sources = "builtin"  # a path, {path, weight, ...}, or a list of these
    validation_data_path: Sources | None = None  # the same; null: hold out some training data
    validation_share: Share = 0.05  # how much of each source is held out
    label_scale: Positive | None = None  # stored integer / this = pixels, in unknown layouts
    image_height: Count = 384  # the training crop, a multiple of 16
    image_width: Count = 512  # the same
    max_disp: Positive = 256.0  # in training, larger labels are invalid (pixels of the crop)
    eval_max_disp: Positive | None = None  # in scoring, larger labels are invalid; null: none are
    augment: Augmentation = field(default_factory=Augmentation)

    iters: Iterations = 10  # training refinements at 1/4 scale; half as many on each coarser level
    gamma: Share = 0.8  # each earlier refinement counts this much in the loss
    inference: Inference = field(default_factory=Inference)

    @property
    def crop(self) -> tuple[int, int]:
        """(height, width). Any other size would misalign the pyramid's levels with the label."""
        for key, side in (("image_height", self.image_height), ("image_width", self.image_width)):
            if side % 16 or side < 32:
                raise UserError(f"{key} must be a multiple of 16 and at least 32, not {side}")
        return self.image_height, self.image_width


@dataclass
class CommandSettings(MachineSettings, StereoSettings):
    most_samples: Count | None = 1000  # check: pairs read from each source; null: all
    calibration: str | None = None  # predict: a calibration file, or a folder of <stem>.txt
    intrinsics: tuple[Positive, Positive, float, float] | None = None  # or [fx, fy, cx, cy], px
    baseline: Positive | None = None  # with intrinsics; depth comes out in its unit
    doffs: float = 0.0  # with intrinsics: the right camera's cx minus the left one's

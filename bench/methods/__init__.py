"""Each method's workload, its data files, and how to drive the authors' code.

A module has REFERENCE, LANDMARK (a file of that checkout), VARIANTS, `workload`, `finetune_keys`,
`write_data`, and a class `Authors`, which imports their code: `build`, `step` and `samples`.

For the recipes at full size it has:
- RECIPE, the paper's config, and AUTHORS_BATCH, the batch on each of the authors' GPUs;
- FULL_SIZE, keys for what the pretrained weights would tell, and to fix sizes that vary;
- AS_SHIPPED, keys for the precision and compilation that the authors' trainer has by default;
- PUBLIC_DATA, a folder in REAL_DATA, and FROM_SCRATCH, keys for a short run on it.
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from methods.vision.scenes import Scene, builtin_scene

FILES = 2  # scenes to render; both loaders decode a file anew each time


def scenes() -> Iterator[tuple[int, Scene]]:
    return ((number, builtin_scene("sample", number)) for number in range(FILES))


def write_image(path: Path, pixels: np.ndarray) -> None:
    """RGB, or a label's integers. The suffix picks the format."""
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)

"""The published weights, with what their tensors cannot tell: the size and the tile order.

The order changed in November 2024 under the same tensor names. Each model's is inferred from the
date of its release.
"""

from typing import NamedTuple

from methods.birefnet.settings import TileOrder


class Release(NamedTuple):
    file: str | None  # the stem of the same weights' file on GitHub
    tile_order: TileOrder = "old"
    size: tuple[int, int] | None = (1024, 1024)  # None: any, so each image's own


RELEASES = {
    "BiRefNet": Release("BiRefNet-general-epoch_244"),
    "BiRefNet_lite": Release("BiRefNet-general-bb_swin_v1_tiny-epoch_232"),
    "BiRefNet_lite-2K": Release("BiRefNet_lite-general-2K-epoch_232", size=(1440, 2560)),
    "BiRefNet-DIS5K": Release("BiRefNet-DIS-epoch_590"),
    "BiRefNet-DIS5K-TR_TEs": Release("BiRefNet-massive-TR_DIS5K_TR_TEs-epoch_420"),
    "BiRefNet-COD": Release("BiRefNet-COD-epoch_125"),
    "BiRefNet-HRSOD": Release("BiRefNet-HRSOD_DHU-epoch_115"),
    "BiRefNet-matting": Release("BiRefNet-matting-epoch_100"),
    "BiRefNet-portrait": Release("BiRefNet-portrait-epoch_150"),
    "BiRefNet_HR": Release("BiRefNet_HR-general-epoch_130", "current", (2048, 2048)),
    "BiRefNet_HR-matting": Release("BiRefNet_HR-matting-epoch_135", "current", (2048, 2048)),
    "BiRefNet_dynamic": Release("BiRefNet_dynamic-general-epoch_174", "current", None),
    "BiRefNet_512x512": Release(None, "current", (512, 512)),  # these two orders are guesses
    "BiRefNet_lite-matting": Release(None, "current"),
}
_BACKBONES = [
    "resnet50.a1_in1k",
    *(f"swin_{size}_patch4_window7_224.ms_in22k_ft_in1k" for size in ("tiny", "small")),
    *(f"swin_{size}_patch4_window12_384.ms_in22k_ft_in1k" for size in ("base", "large")),
]
_REPOSITORIES = [
    *(f"ZhengPeng7/{name}" for name in RELEASES),
    *(f"timm/{name}" for name in _BACKBONES),
]
PUBLISHED = {name: f"hf://{name}/model.safetensors" for name in _REPOSITORIES}
PUBLISHED |= {name: PUBLISHED[f"ZhengPeng7/{name}"] for name in RELEASES}

"""What the shared suites must know about each method. A new train_*.py needs its entry here."""

from typing import NamedTuple


class Method(NamedTuple):
    headline: str  # the metric that picks best.pth
    inputs: tuple[str, ...]  # folders of `sample-data` that `predict` takes
    labels: str  # the folder of its labels
    result: str  # what `predict` adds to an input's stem
    tiny: tuple[str, ...] = ()  # keys that make a step of the quick start cheaper still
    waits: int = 0  # for the device, at most, in one step
    splittable: tuple[str, ...] = ()  # keys without which the split of a batch changes a step


MOGE = ("encoder=tiny", "num_tokens_range=[4,8]", "loss={resolution: 8, patch_4: {resolution: 4}}")
KNOWN = {
    "crestereo": Method("epe", ("left", "right"), "disparity", ".disparity.npy"),
    "zoedepth": Method("abs_rel", ("image",), "depth", ".depth.npy", ("core=beit_tiny",)),
    "moge": Method("points_rel", ("image",), "depth", ".points.npy", MOGE, waits=30),
    "birefnet": Method(
        "mae",
        ("image",),
        "mask",
        ".mask.png",
        tiny=("backbone=swin_test", "image_height=32", "image_width=32", "score_hce=false"),
        splittable=("dropout=0", "drop_path=0", "hold_statistics=true"),
    ),
}


def few_steps(method, folder, *words):
    """The quick start, cut to four logged steps of one sample."""
    short = ["n_total_epoch=1", "minibatch_per_epoch=4", "batch_size=1", "total_batch_size=null"]
    return [
        *short,
        "log_every=1",
        "num_workers=0",
        *KNOWN[method].tiny,
        f"log_dir={folder}",
        *words,
    ]

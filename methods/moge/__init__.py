"""MoGe: a point for every pixel of one image, and the camera that took it."""

from methods.moge.data import Stream, load_data
from methods.moge.groups import Group, parameter_groups, published_groups
from methods.moge.loss import moge_losses
from methods.moge.model import MoGe
from methods.moge.scoring import score
from methods.moge.settings import PointSettings
from methods.moge.weights import choose_variant, load, load_weights

"""ZoeDepth: depth in metres from one image."""

from methods.zoedepth.augment import recolour
from methods.zoedepth.data import Alternation, load_data
from methods.zoedepth.groups import RateScales, parameter_groups
from methods.zoedepth.loss import depth_losses
from methods.zoedepth.model import ZoeDepth
from methods.zoedepth.scoring import describe_protocol, score
from methods.zoedepth.settings import DepthSettings
from methods.zoedepth.weights import choose_variant, load, load_weights

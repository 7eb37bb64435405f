"""BiRefNet: a mask or a matte from one image."""

from methods.birefnet.data import load_data, training_size
from methods.birefnet.loss import mask_losses
from methods.birefnet.model import build_model
from methods.birefnet.scoring import score
from methods.birefnet.settings import MaskSettings
from methods.birefnet.weights import choose_variant, load, load_weights

"""CREStereo: disparity from a rectified stereo pair."""

from methods.crestereo.data import load_data
from methods.crestereo.loss import sequence_loss
from methods.crestereo.model import CREStereo
from methods.crestereo.scoring import score
from methods.crestereo.settings import StereoSettings
from methods.crestereo.weights import load, load_weights

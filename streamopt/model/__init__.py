"""What is learned: hypotheses, losses, and the fitted Model with its file."""

from streamopt.model.fitted import Model, as_classes, load
from streamopt.model.hypotheses import Hypothesis, Linear
from streamopt.model.losses import Loss, custom_loss, get_loss, huber
from streamopt.model.network import Network
from streamopt.model.polynomial import Polynomial

__all__ = [
    "Hypothesis",
    "Linear",
    "Loss",
    "Model",
    "Network",
    "Polynomial",
    "as_classes",
    "custom_loss",
    "get_loss",
    "huber",
    "load",
]

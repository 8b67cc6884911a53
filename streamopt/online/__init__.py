"""Learning from a stream: the Learner, its update rules, and how it is doing."""

from streamopt.online.batches import Batch, Run
from streamopt.online.engine import DivergenceError
from streamopt.online.learner import Learner
from streamopt.online.monitor import Progress
from streamopt.online.optimizers import OPTIMIZERS, Adagrad, Adam, Ftrl, Momentum, Optimizer, Sgd

__all__ = [
    "OPTIMIZERS",
    "Adagrad",
    "Adam",
    "Batch",
    "DivergenceError",
    "Ftrl",
    "Learner",
    "Momentum",
    "Optimizer",
    "Progress",
    "Run",
    "Sgd",
]

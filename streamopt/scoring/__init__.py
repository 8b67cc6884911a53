"""Predict and evaluate over data of any size, in this process or on a cluster."""

from streamopt.scoring.evaluation import evaluate
from streamopt.scoring.predictions import write_predictions

__all__ = ["evaluate", "write_predictions"]

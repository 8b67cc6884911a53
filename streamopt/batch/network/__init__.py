"""Training a network over shards."""

from streamopt.batch.network.training import NetworkTraining, check_request

__all__ = ["NetworkTraining", "check_request"]

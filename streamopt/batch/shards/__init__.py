"""Where shards live, on threads or on a Dask cluster, and how a pass over them runs."""

from streamopt.batch.shards.dataset import Dataset
from streamopt.batch.shards.loading import open_dataset
from streamopt.batch.shards.shard import Shard

__all__ = ["Dataset", "Shard", "open_dataset"]

"""Train one model in batch on Dask or online on a stream."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, which keeps `import streamopt` and `--help` quick.
_EXPORTS = {
    "batch.cluster": "connect",
    "compare": "compare plot_paths",
    "data": "Columns Files Format",
    "errors": "ClusterError ConvergenceWarning InputError SettingsError StreamoptError",
    "fitting": "fit",
    "minimizing": "ShardSum check_gradient minimize",
    "model": "Model Network Polynomial custom_loss huber load",
    "online": "Adagrad Adam DivergenceError Ftrl Learner Momentum Sgd",
    "optimize": "Constraint LBFGS Stopping",
    "scoring": "evaluate write_predictions",
    "stream": "Kafka consume",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamopt' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"streamopt.{_HOMES[name]}"), name)
    return value

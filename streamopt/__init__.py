"""Train one model in batch on Dask or online on a stream."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, which keeps `import streamopt` and `--help` quick.
_HOMES = {
    "Columns": "data",
    "Files": "data",
    "InputError": "errors",
    "Learner": "online",
    "Model": "model",
    "SettingsError": "errors",
    "StreamoptError": "errors",
    "fit": "fitting",
    "load": "model",
    "minimize": "minimizing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamopt' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"streamopt.{_HOMES[name]}"), name)
    return value

"""The batch-versus-online study and its report."""

import sys
from types import ModuleType

from streamopt.compare.running import compare
from streamopt.compare.study import Study
from streamopt.compare.surfaces import plot_paths

__all__ = ["Study", "compare", "plot_paths"]


class _CallablePackage(ModuleType):
    """Importing this package binds `streamopt.compare` to it, in place of the function."""

    __call__ = staticmethod(compare)


sys.modules[__name__].__class__ = _CallablePackage

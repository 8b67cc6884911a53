"""Kernels that take their arguments in one box.

Passing twenty arrays to a kernel takes longer than learning a row. A box is packed once and then
passed as a single pointer, which matters when rows come one at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import typeof, types
from numba.experimental import structref

from streamopt.compiled import strict_kernel


@structref.register
class _BoxType(types.StructRef):  # type: ignore[misc]
    pass


class Box(structref.StructRefProxy):  # type: ignore[misc]
    """In a kernel, `contents` is the tuple of arguments."""

    contents: tuple[Any, ...]


structref.define_proxy(Box, _BoxType, ["contents"])


@strict_kernel
def _pack(contents: tuple[Any, ...]) -> Box:
    return Box(contents)


class Boxed:
    """Decorates a kernel that takes a box, so that it is called with the box's contents."""

    def __init__(self, kernel: Callable[[Box], int]) -> None:
        self.kernel: Any = kernel

    def __call__(self, *arguments: Any) -> int:
        return int(self.kernel(_pack(arguments)))


def bound(kernel: Callable[..., int], *arguments: Any) -> Callable[[], int]:
    """The quickest way to call a kernel again and again on the same arrays."""
    if not isinstance(kernel, Boxed):
        return partial(kernel, *arguments)
    box = _pack(arguments)
    return partial(kernel.kernel.compile((typeof(box),)), box)

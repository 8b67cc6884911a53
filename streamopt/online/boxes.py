"""Handing a kernel a named tuple of arrays and numbers as one address.

Passing twenty arrays takes longer than learning a row, and the code that unpacks them is slow to
compile. Inside the kernel each array is a plain pointer to its first element.
"""

import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

T = TypeVar("T")

_NUMBERS = {int: ("q", types.int64), float: ("d", types.float64)}


def _element_type(hint: Any) -> Any:
    """NumPy's versions nest it to different depths, but always as the last argument."""
    return _element_type(get_args(hint)[-1]) if get_args(hint) else hint


@cache
def _layout(kind: type) -> tuple[struct.Struct, list[Any], Any]:
    """How a tuple's fields are packed, the arrays' dtypes, and the tuple's type in a kernel."""
    hints = get_type_hints(kind).values()
    dtypes = [None if hint in _NUMBERS else _element_type(hint) for hint in hints]
    fields = [
        _NUMBERS.get(hint) or ("Q", types.CPointer(from_dtype(np.dtype(dtype))))
        for hint, dtype in zip(hints, dtypes, strict=True)
    ]
    codes, members = zip(*fields, strict=True)
    return struct.Struct("".join(codes)), dtypes, types.NamedTuple(members, kind)


def _word(field: Any, dtype: Any) -> Any:
    if dtype is None:
        return field
    if field.dtype != dtype or not field.flags.c_contiguous:
        raise TypeError(f"a kernel needs a contiguous array of {dtype.__name__}")
    return field.ctypes.data if field.size else 0


def bound(kernel: Callable[..., T], boxed: tuple[Any, ...], *rest: Any) -> Callable[[], T]:
    """A call with the address of each named tuple in `boxed`, and then the other arguments."""
    packed, offsets = bytearray(), []
    for contents in boxed:
        layout, dtypes, _ = _layout(contents.__class__)
        offsets.append(len(packed))
        packed += layout.pack(*map(_word, contents, dtypes))
    memory = np.frombuffer(packed)
    start = memory.ctypes.data
    call = partial(kernel, *[start + offset for offset in offsets], *rest)
    vars(call)["kept_alive"] = memory, boxed
    return call


@intrinsic  # type: ignore[untyped-decorator]
def unbox(_: Any, address: Any, kind: Any) -> Any:
    """The named tuple of that class at an address from `bound`."""
    contents = _layout(kind.instance_class)[2]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            builder.inttoptr(arguments[0], context.get_value_type(contents).as_pointer())
        )

    return contents(types.intp, kind), generate


@intrinsic  # type: ignore[untyped-decorator]
def is_given(_: Any, start: Any) -> Any:
    """Whether a boxed array has any elements."""
    return types.boolean(start), lambda _, builder, __, parts: cgutils.is_not_null(builder, *parts)

"""Loops that the compiler leaves as they are written.

LLVM unrolls and vectorises any loop whose length it can work out. For loops of two or three turns
that only adds instructions, and it triples the time to compile.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model, type_callable


def span(start: int, stop: int, step: int = 1) -> Iterator[int]:
    """`range`, for a positive step, with a counter that the compiler cannot see through."""
    return iter(range(start, stop, step))


class _SpanType(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("span", types.intp)


@register_model(_SpanType)
class _SpanModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _SpanType) -> None:
        counter = ("counter", types.EphemeralPointer(types.intp))
        super().__init__(manager, kind, [counter, ("stop", types.intp), ("step", types.intp)])


type_callable(span)(lambda _: lambda start, stop, step=None: _SpanType())


@lower_builtin(span, types.VarArg(types.Integer))  # type: ignore[untyped-decorator]
def _start(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pairs = zip(arguments, signature.args, strict=True)
    bounds = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    start, stop, step = [*bounds, cgutils.intp_t(1)][:3]
    counter = cgutils.alloca_once_value(builder, start)
    return cgutils.make_anonymous_struct(builder, [counter, stop, step])


@lower_builtin("iternext", _SpanType)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    counter, stop, step = (builder.extract_value(arguments[0], field) for field in range(3))
    current = builder.load(counter)
    result.set_valid(builder.icmp_signed("<", current, stop))
    result.yield_(current)
    unchanged = ir.FunctionType(current.type, [current.type])
    hidden = builder.asm(unchanged, "", "=r,0", [builder.add(current, step)], side_effect=False)
    hidden.attributes.add("readnone")
    builder.store(hidden, counter)

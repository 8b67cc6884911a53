"""Short vectors of floats that kernels keep in registers, and plain pointers to load them from.

A row's work is a few dozen short loops. Left to the compiler, each would spend longer choosing
between its vector and scalar forms than computing. Written with these types, each is a handful of
instructions, and its sums run in one fixed order. LLVM splits a vector that the processor cannot
hold, so the code runs anywhere.

Vectors take `+ - * /`, `abs`, `min`, `max`, `math.sqrt` and `math.copysign`, and mix with numbers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from streamopt.compiled import helper

Vector = Any
Pointer = Any

WIDE = 8
_DOUBLE = ir.DoubleType()
_POINTER = types.CPointer(types.float64)
_FUSABLE = ("contract",)


def aligned(*shape: int) -> NDArray[np.float64]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + WIDE)
    start = -memory.ctypes.data // memory.itemsize % WIDE
    return memory[start : start + size].reshape(shape)


def enlarged(array: NDArray[np.float64], *shape: int) -> NDArray[np.float64]:
    """An aligned copy, padded with zeros to `shape` if one is given."""
    larger = aligned(*(shape or array.shape))
    larger[tuple(map(slice, array.shape))] = array
    return larger


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        self.machine_type = ir.VectorType(_DOUBLE, width)
        super().__init__(f"Vector{width}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.machine_type)


def _shuffle(builder: Any, vector: Any, positions: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), positions)
    return builder.shuffle_vector(vector, vector, mask)


def _spread(builder: Any, number: Any, width: int) -> Any:
    first = builder.insert_element(
        ir.VectorType(number.type, width)(None), number, ir.IntType(32)(0)
    )
    return _shuffle(builder, first, [0] * width)


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each number spread across a vector."""
    result = signature.return_type

    def spread(value: Any, kind: Any) -> Any:
        return _spread(builder, context.cast(builder, value, kind, types.float64), result.width)

    pairs = zip(arguments, signature.args, strict=True)
    return [value if kind == result else spread(value, kind) for value, kind in pairs]


def _define(function: Callable[..., Any], arity: int, emit: Callable[..., Any]) -> None:
    def one(a: Any) -> Any:
        return a if isinstance(a, _VectorType) else None

    def two(a: Any, b: Any) -> Any:
        return one(a) or one(b)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, arguments))

    type_callable(function)(lambda _: one if arity == 1 else two)
    pairs = [(_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)]
    for kinds in pairs if arity == 2 else [(_VectorType,)]:
        lower_builtin(function, *kinds)(lower)


def _call(builder: Any, name: str, *arguments: Any, suffix: str = "") -> Any:
    """Call an LLVM function whose result is a vector like its last argument."""
    result = arguments[-1].type
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{result.count}{result.element.intrinsic_name}{suffix}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def if_missing(vector: Vector, fill: Vector) -> Vector:
    """`fill` wherever `vector` is NaN. For kernels only."""
    raise NotImplementedError


_define(operator.add, 2, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE))
_define(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE))
_define(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE))
_define(operator.truediv, 2, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.neg, 1, lambda builder, a: builder.fneg(a))
_define(min, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
_define(max, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
_define(abs, 1, lambda builder, a: _call(builder, "fabs", a))
_define(math.sqrt, 1, lambda builder, a: _call(builder, "sqrt", a))
_define(math.copysign, 2, lambda builder, a, b: _call(builder, "copysign", a, b))
_define(if_missing, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered("==", a, a), a, b))


def _loader(width: int) -> Callable[[Pointer, int], Vector]:
    vector = _VectorType(width)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.gep(arguments[0], [arguments[1]])
        return builder.load(builder.bitcast(first, vector.machine_type.as_pointer()), align=8)

    return intrinsic(lambda _, start, at: (vector(_POINTER, types.intp), generate))  # type: ignore[no-any-return]


load4, load8 = _loader(4), _loader(WIDE)


def _masked_loader(fill: float) -> Callable[[Pointer, int, int], Vector]:
    vector, places = _VectorType(WIDE), ir.VectorType(ir.IntType(64), WIDE)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, bound = (_spread(builder, number, WIDE) for number in arguments[1:])
        inside = builder.icmp_unsigned("<", builder.add(first, places(list(range(WIDE)))), bound)
        stored = ir.VectorType(context.get_value_type(signature.args[0].dtype), WIDE)
        address = builder.gep(arguments[0], [arguments[1]])
        parts = address, ir.IntType(32)(1), inside, stored([fill] * WIDE)
        loaded = _call(builder, "masked.load", *parts, suffix=".p0")
        return loaded if stored.element == _DOUBLE else builder.fpext(loaded, vector.machine_type)

    return intrinsic(lambda _, start, at, length: (vector(start, *[types.int64] * 2), generate))  # type: ignore[no-any-return]


# Like `load8`, from float32 too, with NaN or zero for whatever lies outside `start[0:length]`.
load_within, load_padded = _masked_loader(math.nan), _masked_loader(0.0)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, start: Any, at: Any) -> Any:
    """Ask for memory that will be read soon. Any address will do."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to_read, to_keep, is_data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        address = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
        parts = address, to_read, to_keep, is_data
        kind = ir.FunctionType(ir.VoidType(), [part.type for part in parts])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), parts
        )

    return types.void(start, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def vector4(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    vector = _VectorType(4)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = vector.machine_type(None)
        for place, number in enumerate(arguments):
            result = builder.insert_element(result, number, ir.IntType(32)(place))
        return result

    return vector(*[types.float64] * 4), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, start: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = builder.gep(arguments[0], [arguments[1]])
        builder.store(arguments[2], builder.bitcast(first, arguments[2].type.as_pointer()), align=8)

    return types.void(_POINTER, types.intp, vector), generate


@intrinsic  # type: ignore[untyped-decorator]
def zeros8(_: Any) -> Any:
    vector = _VectorType(WIDE)
    return vector(), lambda *_: vector.machine_type(None)


@intrinsic  # type: ignore[untyped-decorator]
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while (half := sums.type.count // 2) > 0:
            halves = (list(range(half)), list(range(half, 2 * half)))
            sums = builder.fadd(*(_shuffle(builder, sums, part) for part in halves))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(vector), generate


@intrinsic  # type: ignore[untyped-decorator]
def pointer(_: Any, array: Any) -> Any:
    """The start of a contiguous array that outlives the kernel's call."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return (types.CPointer(array.dtype)(array), generate) if array.layout == "C" else None


@intrinsic  # type: ignore[untyped-decorator]
def pointer_to(_: Any, dtype: Any, address: Any) -> Any:
    """Values of `dtype` at an address within an array that outlives the kernel's call."""
    result = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(result))

    return result(dtype, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def shifted(_: Any, start: Any, by: Any) -> Any:
    return start(start, types.intp), lambda _, builder, __, parts: builder.gep(parts[0], parts[1:])


@intrinsic  # type: ignore[untyped-decorator]
def borrowed(_: Any, array: Any) -> Any:
    """A kernel's argument, without the reference count that each call of a helper would touch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = context.make_array(array)(context, builder, arguments[0])
        parts.meminfo = parts.meminfo.type(None)
        return parts._getvalue()

    return array(array), generate


@helper
def clip(value: Vector, bound: Vector) -> Vector:
    return max(min(value, bound), -bound)


@helper
def four_rows(x: Pointer, first: int, stop: int, step: int) -> tuple[Pointer, ...]:
    """Where four rows begin. From `stop` on, the row before it stands in."""
    a, b, c, d = first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)
    return shifted(x, a * step), shifted(x, b * step), shifted(x, c * step), shifted(x, d * step)

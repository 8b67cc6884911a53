"""Eight float64 values as one numba value, for loops that the compiler vectorises poorly.

Left to itself it handles the end of every row in scalar code, and it never prefetches. LLVM
splits these vectors to fit the processor's registers. Positions are not checked against bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT32 = ir.IntType(32)
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, **flags)


def _repeat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT32, LANES)(None))


@_intrinsic
def load(typing_context: Any, array: Any, position: Any, count: Any) -> Any:
    """Up to eight values, widened to float64. Lanes from `count` on are zero, and not read."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(array.dtype), LANES)
        address = _address(context, builder, signature, arguments)
        lane_numbers = ir.VectorType(ir.IntType(64), LANES)(list(range(LANES)))
        wanted = builder.icmp_signed("<", lane_numbers, _repeat(builder, arguments[2]))
        name = f"llvm.masked.load.v{LANES}f{array.dtype.bitwidth}.p0"
        pointer = builder.bitcast(address, stored.as_pointer())
        loaded = _call(builder, name, stored, [pointer, _INT32(1), wanted, stored(None)])
        return loaded if stored == _VECTOR else builder.fpext(loaded, _VECTOR)

    return _lanes(array, types.intp, types.int64), generate


@_intrinsic
def store(typing_context: Any, array: Any, position: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return types.void(array, types.intp, _lanes), generate


@_intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start fetching a cache line. A position past the array's end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, *map(_INT32, (0, 3, 1))])

    return types.void(array, types.intp), generate


@_intrinsic
def repeat(typing_context: Any, value: Any) -> Any:
    return _lanes(types.float64), lambda _, builder, __, values: _repeat(builder, values[0])


@_intrinsic
def total(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, double = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()
        return _call(builder, name, double, [double(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float64(_lanes), generate


def _define(operation: Any, instruction: str) -> None:
    @_intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return _lanes(_lanes, _lanes), generate

    def choose(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if left == right == _lanes else None

    overload(operation, jit_options={"forceinline": True})(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")

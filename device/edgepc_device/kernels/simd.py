"""Pointers and float32 vectors for kernels.

A block has about ten units and a leaf a few dozen features. LLVM does not vectorise loops that short, so
the kernels say so themselves. LLVM lowers these vectors to AVX on x86 and to pairs of NEON registers on Arm.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Any) -> None:
        super().__init__(manager, vector, _FLOATS)


_VECTOR = _Vector()
_POINTER = types.CPointer(types.float32)


@intrinsic
def start(_: Any, array: Any) -> Any:
    """A pointer to an array's first element. Indexing it costs no wraparound test and no reference count."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), build


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """A pointer, moved on by some elements."""
    return pointer(pointer, types.intp), lambda context, builder, signature, a: builder.gep(a[0], [a[1]])


def _operation(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM instructions into one that kernels can call."""

    def define(emit: Callable[..., Any]) -> Any:
        typed = signature, lambda context, builder, _, arguments: emit(builder, *arguments)
        typers = [lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
        return intrinsic(typers[len(signature.args) - 1])

    return define


def _constant(value: float, kind: Any = _FLOATS) -> Any:
    return ir.Constant(kind, [value] * LANES)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    function = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function, f"llvm.{name}.v{LANES}f32"), vectors
    )


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _constant(0, _INTS))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for step in (4, 2, 1):
        partners = ir.Constant(_INTS, [lane ^ step for lane in range(LANES)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, ir.IntType(32)(0))


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    result = _constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _call(builder, "fmuladd", result, x, _constant(coefficient))
    return result


@_operation(_VECTOR(_POINTER, types.intp))
def load(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), _FLOATS.as_pointer()), align=4)


@_operation(types.void(_POINTER, types.intp, _VECTOR))
def store(builder: Any, pointer: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(pointer, [offset]), _FLOATS.as_pointer()), align=4)


@_operation(_VECTOR(_VECTOR, types.int32, types.float32))
def head(builder: Any, vector: Any, count: Any, fill: Any) -> Any:
    """The first `count` lanes, and `fill` in the others."""
    kept = builder.icmp_signed("<", ir.Constant(_INTS, list(range(LANES))), _broadcast(builder, count))
    return builder.select(kept, vector, _broadcast(builder, fill))


@_operation(_VECTOR(_VECTOR, _VECTOR, _VECTOR))
def where(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `condition` is above 0, and `b` elsewhere."""
    return builder.select(builder.fcmp_ordered(">", condition, _constant(0.0)), a, b)


@_operation(_VECTOR(_VECTOR))
def exp(builder: Any, x: Any) -> Any:
    """e to the x, for x up to 0. Below -87, where float32 runs out, the result is 0."""
    rounder = _constant(1.5 * 2**23)  # Adding it leaves the nearest integer in the low bits.
    shifted = _call(builder, "fmuladd", x, _constant(1 / math.log(2)), rounder)
    power = builder.fsub(shifted, rounder)
    rest = _call(
        builder, "fmuladd", power, _constant(-45426 / 65536), x
    )  # ln 2 in two parts, the first exact
    rest = _call(builder, "fmuladd", power, _constant(45426 / 65536 - math.log(2)), rest)
    series = _polynomial(builder, rest, [1 / math.factorial(n) for n in range(7)])
    exponent = builder.shl(builder.bitcast(shifted, _INTS), _constant(23, _INTS))
    result = builder.bitcast(builder.add(builder.bitcast(series, _INTS), exponent), _FLOATS)
    return builder.select(builder.fcmp_ordered(">", x, _constant(-87.0)), result, _constant(0.0))


@_operation(_VECTOR(_VECTOR))
def log(builder: Any, x: Any) -> Any:
    """The natural logarithm of a positive, normal float32."""
    bits = builder.bitcast(x, _INTS)
    root_of_half = _constant(0x3F3504F3, _INTS)
    power = builder.ashr(builder.sub(bits, root_of_half), _constant(23, _INTS))
    near_one = builder.bitcast(builder.sub(bits, builder.shl(power, _constant(23, _INTS))), _FLOATS)
    ratio = builder.fdiv(builder.fsub(near_one, _constant(1.0)), builder.fadd(near_one, _constant(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / n for n in (1, 3, 5, 7)])  # 2 atanh(r) / r
    whole = builder.fmul(builder.sitofp(power, _FLOATS), _constant(math.log(2)))
    return _call(builder, "fmuladd", ratio, series, whole)


_UNARY, _BINARY = _VECTOR(_VECTOR), _VECTOR(_VECTOR, _VECTOR)

splat = _operation(_VECTOR(types.float32))(_broadcast)
maximum = _operation(_BINARY)(_larger)
sqrt = _operation(_UNARY)(lambda builder, x: _call(builder, "sqrt", x))
absolute = _operation(_UNARY)(lambda builder, x: _call(builder, "fabs", x))
copysign = _operation(_BINARY)(lambda builder, x, sign: _call(builder, "copysign", x, sign))
total = _operation(types.float32(_VECTOR))(lambda builder, x: _fold(builder, x, builder.fadd))
largest = _operation(types.float32(_VECTOR))(
    lambda builder, x: _fold(builder, x, lambda a, b: _larger(builder, a, b))
)


def _define_operator(operators: list[Any], instruction: str) -> None:
    operation = _operation(_BINARY)(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    for function in operators:
        overload(function)(lambda a, b: (lambda a, b: operation(a, b)) if a == b == _VECTOR else None)


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub, operator.isub], "fsub")
_define_operator([operator.mul, operator.imul], "fmul")

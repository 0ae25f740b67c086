"""Pointers and vectors for kernels.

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

from edgepc_device.inference.kernels.jit import inline

LANES = 8
TILE = 64  # the lanes of the wide vectors that hold one value for each row of a batch


class _Vector(types.Type):
    def __init__(self, lanes: int, bits: int = 32) -> None:
        self.lanes, self.bits = lanes, bits
        super().__init__(f"Vector{lanes}x{bits}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = ir.FloatType() if vector.bits == 32 else ir.DoubleType()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


_NARROW, _WIDE, _POINTER = _Vector(LANES), _Vector(TILE), types.CPointer(types.float32)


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


@intrinsic
def short_loops(_: Any) -> Any:
    """Call this in a function whose loops run a few times each. Using vectors implies it.

    LLVM would unroll and vectorise them, and then spend longer on setting each loop up than on running it.
    """
    return types.void(), lambda context, builder, signature, arguments: builder.function.attributes.add(
        "optsize"
    )


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Ask for a cache line that will soon be read. An address that is not there does no harm."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, number = builder.bitcast(arguments[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # to read, keep close, as data

    return types.void(pointer), build


def _operation(signature: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM instructions into one that kernels can call.

    `signature` goes from the types of the arguments to numba's signature.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def typed(*given: Any) -> Any:
            return signature(*given), lambda context, builder, _, arguments: emit(builder, *arguments)

        typers = [lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c)]
        return intrinsic(typers[signature.__code__.co_argcount - 1])

    return define


_unary, _binary = _operation(lambda a: a(a)), _operation(lambda a, b: a(a, a))
_reduction = _operation(lambda a: types.float32(a))


def _like(vector: Any, value: float) -> Any:
    return ir.Constant(vector.type, [value] * vector.type.count)


def _ints(values: Any) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), list(values))


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(32), vector.type.count))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature, name = ir.FunctionType(kind, [kind] * len(vectors)), f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _ints([0] * lanes))


def _address(builder: Any, pointer: Any, offset: Any, lanes: int) -> Any:
    builder.function.attributes.add("optsize")
    return builder.bitcast(builder.gep(pointer, [offset]), ir.VectorType(ir.FloatType(), lanes).as_pointer())


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for step in (4, 2, 1):
        partners = _ints([lane ^ step for lane in range(LANES)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, ir.IntType(32)(0))


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    result = _like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _call(builder, "fmuladd", result, x, _like(x, coefficient))
    return result


def _sources(vector: _Vector) -> tuple[Any, Any]:
    """The functions that make such a vector: from memory, and from one number."""
    return (
        _operation(lambda pointer, offset: vector(_POINTER, types.intp))(
            lambda builder, pointer, offset: builder.load(
                _address(builder, pointer, offset, vector.lanes), align=4
            )
        ),
        _operation(lambda scalar: vector(types.float32))(
            lambda builder, x: _broadcast(builder, x, vector.lanes)
        ),
    )


load, splat = _sources(_NARROW)
load_tile, splat_tile = _sources(_WIDE)


@_operation(lambda pointer, offset, vector: types.void(_POINTER, types.intp, vector))
def store(builder: Any, pointer: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, _address(builder, pointer, offset, vector.type.count), align=4)


@_operation(lambda vector, count, fill: _NARROW(_NARROW, types.int32, types.float32))
def head(builder: Any, vector: Any, count: Any, fill: Any) -> Any:
    """The first `count` lanes, and `fill` in the others."""
    kept = builder.icmp_signed("<", _ints(range(LANES)), _broadcast(builder, count, LANES))
    return builder.select(kept, vector, _broadcast(builder, fill, LANES))


@_operation(lambda condition, a, b: a(a, a, a))
def where(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `condition` is above 0, and `b` elsewhere."""
    return builder.select(builder.fcmp_ordered(">", condition, _like(a, 0.0)), a, b)


@_unary
def exp(builder: Any, x: Any) -> Any:
    """e to the x, for x up to 0. Below -87, where float32 runs out, the result is 0."""
    rounder = _like(x, 1.5 * 2**23)  # Adding it leaves the nearest integer in the low bits.
    shifted = _call(builder, "fmuladd", x, _like(x, 1 / math.log(2)), rounder)
    power = builder.fsub(shifted, rounder)
    rest = _call(builder, "fmuladd", power, _like(x, -45426 / 65536), x)  # ln 2 in two parts, the first exact
    rest = _call(builder, "fmuladd", power, _like(x, 45426 / 65536 - math.log(2)), rest)
    series = _bits(builder, _polynomial(builder, rest, [1 / math.factorial(n) for n in range(7)]))
    result = builder.add(series, builder.shl(_bits(builder, shifted), _like(series, 23)))
    return builder.select(
        builder.fcmp_ordered(">", x, _like(x, -87.0)), builder.bitcast(result, x.type), _like(x, 0.0)
    )


@_unary
def log(builder: Any, x: Any) -> Any:
    """The natural logarithm of a positive, normal float32."""
    bits, one = _bits(builder, x), _like(x, 1.0)
    power = builder.ashr(builder.sub(bits, _like(bits, 0x3F3504F3)), _like(bits, 23))  # the bits of sqrt(1/2)
    near_one = builder.bitcast(builder.sub(bits, builder.shl(power, _like(bits, 23))), x.type)
    ratio = builder.fdiv(builder.fsub(near_one, one), builder.fadd(near_one, one))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / n for n in (1, 3, 5, 7)])  # 2 atanh(r) / r
    whole = builder.fmul(builder.sitofp(power, x.type), _like(x, math.log(2)))
    return _call(builder, "fmuladd", ratio, series, whole)


maximum = _binary(_larger)
sqrt = _unary(lambda builder, x: _call(builder, "sqrt", x))
absolute = _unary(lambda builder, x: _call(builder, "fabs", x))
copysign = _binary(lambda builder, x, sign: _call(builder, "copysign", x, sign))
total = _reduction(lambda builder, x: _fold(builder, x, builder.fadd))
largest = _reduction(lambda builder, x: _fold(builder, x, lambda a, b: _larger(builder, a, b)))
first_lane = _reduction(lambda builder, x: builder.extract_element(x, ir.IntType(32)(0)))


def _define_operator(operators: list[Any], instruction: str) -> None:
    operation = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for function in operators:
        overload(function)(
            lambda a, b: (lambda a, b: operation(a, b)) if isinstance(a, _Vector) and a == b else None
        )


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub, operator.isub], "fsub")
_define_operator([operator.mul, operator.imul], "fmul")
_define_operator([operator.truediv], "fdiv")


# Eight doubles would become AVX-512, and a burst that short slows the whole call down on Intel's servers.
HALF = LANES // 2
_PRECISE, _DOUBLES = _Vector(HALF, 64), types.CPointer(types.float64)


def _doubles_at(builder: Any, pointer: Any, offset: Any) -> Any:
    builder.function.attributes.add("optsize")
    return builder.bitcast(builder.gep(pointer, [offset]), ir.VectorType(ir.DoubleType(), HALF).as_pointer())


@_operation(lambda pointer, offset: _PRECISE(_DOUBLES, types.intp))
def load_doubles(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(_doubles_at(builder, pointer, offset), align=8)


@_operation(lambda pointer, offset, vector: types.void(_DOUBLES, types.intp, _PRECISE))
def store_doubles(builder: Any, pointer: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, _doubles_at(builder, pointer, offset), align=8)


splat_double = _operation(lambda x: _PRECISE(types.float64))(lambda builder, x: _broadcast(builder, x, HALF))
rounded = _operation(lambda vector: _Vector(HALF)(_PRECISE))(
    lambda builder, vector: builder.fptrunc(vector, ir.VectorType(ir.FloatType(), HALF))
)


@inline
def add_scaled(target: Any, source: Any, factor: float, count: int) -> None:
    """target += factor * source, in float64."""
    done = 0
    while done + HALF <= count:
        store_doubles(
            target, done, load_doubles(target, done) + splat_double(factor) * load_doubles(source, done)
        )
        done += HALF
    while done < count:
        target[done] += factor * source[done]
        done += 1

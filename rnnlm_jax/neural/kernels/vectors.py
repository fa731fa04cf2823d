"""Two types for Numba code: spans of memory, and SIMD vectors of floats.

A span is a pointer with a length: `span[i]` is an element, and `span + i` the span from there on.
Unlike an array it needs nothing of Numba's runtime. With NUMBA_BOUNDSCHECK=1 an access outside a span stops
the process.
"""

import math
import operator
import os
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import infer_global, make_concrete_template
from numba.extending import lower_builtin, models, register_jitable, register_model

# What these are in compiled code, which Python's type checkers cannot follow.
Span: TypeAlias = Any
Value: TypeAlias = Any  # an LLVM value
Builder: TypeAlias = ir.IRBuilder

# `loading` sets both variables for the build.
_CHECK_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
_FEATURES = os.environ.get("NUMBA_CPU_FEATURES", "").split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8
_HAS_BFLOAT16 = LANES == 16 and "+avx512bf16" in _FEATURES
I32, I64, F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
VECTOR = ir.VectorType(F32, LANES)
ZEROS = VECTOR(None)
_BITS = ir.VectorType(I32, LANES)


class PlainType(types.Type):
    """A Numba type that is one LLVM value."""

    def __init__(self, name: str, llvm_type: ir.Type) -> None:
        self.llvm_type = llvm_type
        super().__init__(name)


register_model(PlainType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm_type))

vector = PlainType("vector", VECTOR)
floats = PlainType("floats", ir.LiteralStructType([F32.as_pointer(), I64]))
ints = PlainType("ints", ir.LiteralStructType([I32.as_pointer(), I64]))
integer, real = types.int64, types.float32


# No allocation, and no exception on division by zero.
JIT_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let compiled code call a function. Unlike njit, this makes no copy for each constant argument."""
    return register_jitable(**JIT_OPTIONS)(function)


def primitive(result: Any, *parameters: Any, of: Any = None) -> Callable[..., Callable[..., Any]]:
    """Let compiled code call a function that emits LLVM IR, leaving out its first argument, the builder.

    With `of`, the function implements that operator or builtin.
    """

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        key = of or emit
        template = make_concrete_template(emit.__name__, key, [result(*parameters)])
        infer_global(key, types.Function(template))

        @lower_builtin(key, *parameters)
        def lower(context: Any, builder: Builder, signature: Any, arguments: Any) -> Value:
            value = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.void else value

        return emit

    return register


def call_llvm(builder: Builder, name: str, result: ir.Type, *arguments: Value) -> Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def minimum(builder: Builder, left: Value, right: Value) -> Value:
    return builder.select(builder.icmp_signed("<", left, right), left, right)


def shuffle(builder: Builder, left: Value, right: Value, lanes: list[int]) -> Value:
    """The given lanes of `left` followed by `right`."""
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(lanes))(lanes))


def make_span(builder: Builder, pointer: Value, size: Value) -> Value:
    return cgutils.make_anonymous_struct(builder, [pointer, size])


@primitive(integer, floats, of=len)
@primitive(integer, ints, of=len)
def _length(builder: Builder, span: Value) -> Value:
    return builder.extract_value(span, 1)


@primitive(floats, floats, integer, of=operator.iadd)
@primitive(floats, floats, integer, of=operator.add)
@primitive(ints, ints, integer, of=operator.add)
def advance(builder: Builder, span: Value, offset: Value) -> Value:
    size = builder.sub(_length(builder, span), offset)
    size = builder.select(builder.icmp_signed("<", offset, I64(0)), I64(0), size)
    return make_span(builder, builder.gep(builder.extract_value(span, 0), [offset]), size)


def _pointer(builder: Builder, span: Value, count: Value) -> Value:
    """The address of a span, of which `count` elements are about to be read or written."""
    if _CHECK_BOUNDS:
        with builder.if_then(builder.icmp_signed(">", count, _length(builder, span))):
            call_llvm(builder, "trap", ir.VoidType())
    return builder.extract_value(span, 0)


@primitive(real, floats, integer, of=operator.getitem)
def element(builder: Builder, span: Value, index: Value) -> Value:
    return builder.load(_pointer(builder, advance(builder, span, index), I64(1)))


@primitive(types.void, floats, integer, real, of=operator.setitem)
def _set_element(builder: Builder, span: Value, index: Value, value: Value) -> None:
    builder.store(value, _pointer(builder, advance(builder, span, index), I64(1)))


@primitive(integer, ints, integer, of=operator.getitem)
def int_element(builder: Builder, span: Value, index: Value) -> Value:
    return builder.sext(element(builder, span, index), I64)


@primitive(types.void, ints, integer, integer, of=operator.setitem)
def _set_int_element(builder: Builder, span: Value, index: Value, value: Value) -> None:
    _set_element(builder, span, index, builder.trunc(value, I32))


@primitive(types.void, floats)
def prefetch(builder: Builder, span: Value) -> None:
    """Ask for a span's first cache line. This is a hint and no access, so the span may be empty."""
    pointer = builder.bitcast(builder.extract_value(span, 0), cgutils.voidptr_t)
    read, into_l2, data = I32(0), I32(2), I32(1)
    call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, read, into_l2, data)


@primitive(vector, real)
def splat(builder: Builder, scalar: Value) -> Value:
    single = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * LANES)


def _first_lanes(builder: Builder, count: Value) -> Value:
    lanes = ir.VectorType(I32, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, splat(builder, builder.trunc(count, I32)))


def load_lanes(builder: Builder, span: Value, count: Value | None, fill: Value = ZEROS) -> Value:
    """A whole vector if `count` is None, else `count` <= LANES floats followed by `fill`."""
    pointer = _pointer(builder, span, I64(LANES) if count is None else count)
    pointer = builder.bitcast(pointer, VECTOR.as_pointer())
    if count is None:
        return builder.load(pointer, align=4)
    mask = _first_lanes(builder, count)
    return call_llvm(builder, f"masked.load.v{LANES}f32.p0", VECTOR, pointer, I32(4), mask, fill)


def store_lanes(builder: Builder, span: Value, count: Value | None, value: Value) -> None:
    """The whole vector if `count` is None, else its first `count` <= LANES floats."""
    pointer = _pointer(builder, span, I64(LANES) if count is None else count)
    pointer = builder.bitcast(pointer, VECTOR.as_pointer())
    if count is None:
        builder.store(value, pointer, align=4)
    else:
        mask = _first_lanes(builder, count)
        call_llvm(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), value, pointer, I32(4), mask)


@primitive(vector, floats, integer, vector)
def load_or(builder: Builder, span: Value, count: Value, fill: Value) -> Value:
    """The first min(count, LANES) floats of a span, followed by `fill`."""
    loaded = cgutils.alloca_once(builder, VECTOR)
    # Masked access is slow on processors without AVX-512.
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(load_lanes(builder, span, None), loaded)
        with part:
            builder.store(load_lanes(builder, span, count, fill), loaded)
    return builder.load(loaded)


@primitive(vector, floats, integer)
def load(builder: Builder, span: Value, count: Value) -> Value:
    """The first min(count, LANES) floats of a span, followed by zeros."""
    return load_or(builder, span, count, ZEROS)


@primitive(types.void, floats, integer, vector)
def store(builder: Builder, span: Value, count: Value, value: Value) -> None:
    """Write the first min(count, LANES) floats of a vector."""
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (whole, part):
        with whole:
            store_lanes(builder, span, None, value)
        with part:
            store_lanes(builder, span, count, value)


primitive(vector, vector, vector, of=operator.add)(Builder.fadd)
primitive(vector, vector, vector, of=operator.sub)(Builder.fsub)
primitive(vector, vector, vector, of=operator.mul)(Builder.fmul)


@primitive(vector, vector, vector, vector)
def fma(builder: Builder, left: Value, right: Value, addend: Value) -> Value:
    return call_llvm(builder, f"fmuladd.v{LANES}f32", VECTOR, left, right, addend)


class _BFloat16(ir.Type):
    """llvmlite has no such type."""

    intrinsic_name = "bf16"

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat16)

    def __hash__(self) -> int:
        return hash(_BFloat16)


def _bits(number: int) -> Value:
    return _BITS([number] * LANES)


@primitive(vector, vector, vector)
def bfloat16_pairs(builder: Builder, low: Value, high: Value) -> Value:
    """Each lane's halves are `low` and `high`, rounded to the nearest bfloat16 with ties to even."""

    def rounded(value: Value) -> Value:
        bits = builder.bitcast(value, _BITS)
        is_odd = builder.and_(builder.lshr(bits, _bits(16)), _bits(1))
        return builder.add(builder.add(bits, _bits(0x7FFF)), is_odd)

    halves = builder.lshr(rounded(low), _bits(16)), builder.and_(rounded(high), _bits(-1 << 16))
    return builder.bitcast(builder.or_(*halves), VECTOR)


def fma_of_pairs(builder: Builder, left: Value, right: Value, addend: Value) -> Value:
    """Add the products of both halves of `bfloat16_pairs`: `vdpbf16ps`, emulated where it is missing."""
    if _HAS_BFLOAT16:
        factors = (builder.bitcast(pairs, ir.VectorType(_BFloat16(), 2 * LANES)) for pairs in (left, right))
        return call_llvm(builder, "x86.avx512bf16.dpbf16ps.512", VECTOR, addend, *factors)
    for half, operand in ((builder.and_, _bits(-1 << 16)), (builder.shl, _bits(16))):
        halves = (half(builder.bitcast(pairs, _BITS), operand) for pairs in (left, right))
        addend = fma(builder, *(builder.bitcast(bits, VECTOR) for bits in halves), addend)
    return addend


@primitive(vector, vector, vector)
def maximum(builder: Builder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _reduce(builder: Builder, value: Value, combine: Callable[..., Value]) -> Value:
    while (half := value.type.count // 2) > 0:
        low, high = (shuffle(builder, value, value, list(range(at, at + half))) for at in (0, half))
        value = combine(builder, low, high)
    return builder.extract_element(value, I32(0))


@primitive(real, vector)
def sum_lanes(builder: Builder, value: Value) -> Value:
    return _reduce(builder, value, Builder.fadd)


@primitive(real, vector)
def max_lane(builder: Builder, value: Value) -> Value:
    return _reduce(builder, value, maximum)


@primitive(vector, vector)
def exp(builder: Builder, value: Value) -> Value:
    """e**value for values up to 0, as 2**n * e**remainder with a Taylor series. NaN stays NaN."""

    def constant(number: float) -> Value:
        return splat(builder, F32(number))

    # Adding 1.5 * 2**23 rounds to an integer, and leaves it in the low bits. 127 is the exponent's bias.
    rounder = constant(1.5 * 2**23 + 127)
    shifted = fma(builder, value, constant(1 / math.log(2)), rounder)
    exponent = builder.fsub(shifted, rounder)
    # log(2) in two parts, the first so short that its multiples are exact.
    remainder = fma(builder, exponent, constant(-355 / 512), value)
    remainder = fma(builder, exponent, constant(355 / 512 - math.log(2)), remainder)
    series = constant(1 / math.factorial(7))
    for power in reversed(range(7)):
        series = fma(builder, series, remainder, constant(1 / math.factorial(power)))
    bits = builder.shl(builder.bitcast(shifted, _BITS), _bits(23))
    result = builder.fmul(series, builder.bitcast(bits, VECTOR))
    # Smaller results could lead to subnormal numbers, which are slow.
    return builder.select(builder.fcmp_ordered("<", value, constant(-69.0)), ZEROS, result)


# A rational function of degrees 13 and 6, as in Eigen: the odd powers above, and the even ones below.
_TANH_NUMERATOR = (
    *(4.89352455891786e-3, 6.37261928875436e-4, 1.48572235717979e-5, 5.12229709037114e-8),
    *(-8.60467152213735e-11, 2.00018790482477e-13, -2.76076847742355e-16),
)
_TANH_DENOMINATOR = (4.89352518554385e-3, 2.26843463243900e-3, 1.18534705686654e-4, 1.19825839466702e-6)
_TANH_SATURATES = 7.90531110763549805


@primitive(vector, vector)
def tanh(builder: Builder, value: Value) -> Value:
    """To a few units in the last place. NaN stays NaN."""
    for comparison, limit in ((">", _TANH_SATURATES), ("<", -_TANH_SATURATES)):
        bound = splat(builder, F32(limit))
        value = builder.select(builder.fcmp_ordered(comparison, value, bound), bound, value)
    square = builder.fmul(value, value)

    def polynomial(coefficients: tuple[float, ...]) -> Value:
        total, *lower = (splat(builder, F32(coefficient)) for coefficient in reversed(coefficients))
        for coefficient in lower:
            total = fma(builder, total, square, coefficient)
        return total

    return builder.fdiv(builder.fmul(value, polynomial(_TANH_NUMERATOR)), polynomial(_TANH_DENOMINATOR))


@primitive(vector, vector)
def sigmoid(builder: Builder, value: Value) -> Value:
    half = splat(builder, F32(0.5))
    return fma(builder, half, tanh(builder, builder.fmul(half, value)), half)

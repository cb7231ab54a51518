"""Sixteen float32 lanes for Numba: LLVM's `<16 x float>`, which it lowers to AVX2, AVX-512 or NEON.

Lanes support `+ - * /`, comparisons (which give masks, with `&`, `|` and `~`) and the functions here.
A number next to lanes is spread over all of them. `memory.py` loads and stores them.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from splat_densify.kernels.jit import inline

LANES = 16
QUAD = 4  # neighbouring lanes that every processor shuffles cheaply among themselves
Lanes: TypeAlias = Any
Mask: TypeAlias = Any

FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(ir.IntType(32), LANES)
BITS = ir.VectorType(ir.IntType(1), LANES)


class LanesType(types.Type):
    """Numba's type for lanes."""


class MaskType(types.Type):
    """Numba's type for one truth value a lane."""


lanes_type, mask_type = LanesType("float32x16"), MaskType("boolx16")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))
register_model(MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, BITS))


def shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    """Emit the vector whose lanes are `order`, counted through `first` and then `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(list(order)))


def join(builder: Any, vectors: list[Any]) -> Any:
    """One long vector of all the lanes, padded to a power of two."""
    while len(vectors) > 1:
        vectors = vectors + vectors[-1:] * (len(vectors) % 2)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


def repeat(builder: Any, value: Any, count: int = LANES) -> Any:
    """Emit a vector of `count` copies of a scalar."""
    one = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, ir.IntType(32)(0))
    return shuffle(builder, one, one, [0] * count)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call to one of LLVM's own functions."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _define(function: Any, arity: int, result: Any, emit: Callable[..., Any], *, operand: Any = None) -> None:
    """Teach Numba `function` on lanes, masks and numbers. An operator needs one `operand` of that type."""

    def accept(*kinds: Any) -> Any:
        return result if operand is None or operand in kinds else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            repeat(builder, context.cast(builder, arg, kind, types.float32))
            if isinstance(kind, types.Number)
            else arg
            for kind, arg in zip(signature.args, args, strict=True)
        ]
        return emit(builder, *vectors)

    typers = {1: lambda a: accept(a), 2: lambda a, b: accept(a, b), 3: lambda a, b, c: accept(a, b, c)}
    type_callable(function)(lambda context: typers[arity])
    if operand is None:
        patterns = [(types.Any,) * arity]
    elif arity == 1 or operand is mask_type:
        patterns = [(type(operand),) * arity]
    else:
        patterns = [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def _define_operators() -> None:
    for name, code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():

        def arithmetic(builder: Any, x: Any, y: Any, code: str = code) -> Any:
            return getattr(builder, code)(x, y, flags=("contract",))

        _define(getattr(operator, name), 2, lanes_type, arithmetic, operand=lanes_type)
        _define(getattr(operator, "i" + name), 2, lanes_type, arithmetic, operand=lanes_type)
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():

        def compare(builder: Any, x: Any, y: Any, sign: str = sign) -> Any:
            return builder.fcmp_ordered(sign, x, y)

        _define(getattr(operator, name), 2, mask_type, compare, operand=lanes_type)
    _define(operator.neg, 1, lanes_type, lambda b, x: b.fneg(x), operand=lanes_type)
    _define(abs, 1, lanes_type, lambda b, x: call(b, "llvm.fabs.v16f32", FLOATS, x), operand=lanes_type)
    _define(operator.and_, 2, mask_type, lambda b, x, y: b.and_(x, y), operand=mask_type)
    _define(operator.or_, 2, mask_type, lambda b, x, y: b.or_(x, y), operand=mask_type)
    _define(operator.invert, 1, mask_type, lambda b, x: b.not_(x), operand=mask_type)


_define_operators()


def _primitive(arity: int, result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM code into one that kernels can call."""

    def register(emit: Callable[..., Any]) -> Any:
        _define(emit, arity, result, emit)
        return emit

    return register


@_primitive(1, lanes_type)
def spread(builder: Any, x: Any) -> Any:
    """A number in every lane."""
    return x


@_primitive(3, lanes_type)
def select(builder: Any, mask: Any, yes: Any, no: Any) -> Any:
    return builder.select(mask, yes, no)


@_primitive(3, lanes_type)
def fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z, rounded in the same way wherever it is inlined."""
    return call(builder, "llvm.fmuladd.v16f32", FLOATS, x, y, z)


@_primitive(1, lanes_type)
def sqrt(builder: Any, x: Any) -> Any:
    return call(builder, "llvm.sqrt.v16f32", FLOATS, x)


@_primitive(1, lanes_type)
def ceil(builder: Any, x: Any) -> Any:
    return call(builder, "llvm.ceil.v16f32", FLOATS, x)


@_primitive(1, types.uint64)
def bits(builder: Any, mask: Any) -> Any:
    """A mask as an integer, lane 0 in the lowest bit."""
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64))


@_primitive(1, lanes_type)
def to_int_bits(builder: Any, x: Any) -> Any:
    """Whole numbers as int32 bit patterns, to be stored in an int32 array."""
    return builder.bitcast(builder.fptosi(x, INTS), FLOATS)


@_primitive(1, lanes_type)
def from_int_bits(builder: Any, x: Any) -> Any:
    """The values of lanes whose bits are int32s."""
    return builder.sitofp(builder.bitcast(x, INTS), FLOATS)


@_primitive(2, lanes_type)
def _times_power_of_two(builder: Any, x: Any, shifted_power: Any) -> Any:
    """x * 2^n, where the lowest bits of `shifted_power` hold n."""
    power = builder.shl(builder.bitcast(shifted_power, INTS), INTS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(x, INTS), power), FLOATS)


@_primitive(1, lanes_type)
def _exponent(builder: Any, x: Any) -> Any:
    """floor(log2(x)) of a positive x."""
    biased = builder.lshr(builder.bitcast(x, INTS), INTS([23] * LANES))
    return builder.sitofp(builder.sub(biased, INTS([127] * LANES)), FLOATS)


@intrinsic
def low_bits(_: Any, counts: Any) -> Any:
    """A byte for each lane, with as many of its low bits set as the lane says (0 to 8), as two uint64s."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ones = INTS([1] * LANES)
        masks = builder.sub(builder.shl(ones, builder.fptosi(args[0], INTS)), ones)
        small = builder.trunc(masks, ir.VectorType(ir.IntType(8), LANES))
        words = builder.bitcast(small, ir.VectorType(ir.IntType(64), 2))
        halves = [builder.extract_element(words, ir.IntType(32)(i)) for i in range(2)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.uint64, 2)(lanes_type), emit


@intrinsic(prefer_literal=True)
def window(_: Any, first: Any, second: Any, start: Any) -> Any:
    """Sixteen of the lanes of `first` and then `second`, from the constant `start` on."""
    if not isinstance(start, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[1], range(start.literal_value, start.literal_value + LANES))

    return lanes_type(lanes_type, lanes_type, start), emit


@intrinsic
def gathered(_: Any, numbers: Any, rest: Any) -> Any:
    """Lanes that hold a tuple of float32s, and after those the number `rest`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = repeat(builder, args[1])
        for index, number in enumerate(cgutils.unpack_tuple(builder, args[0])):
            result = builder.insert_element(result, number, ir.IntType(32)(index))
        return result

    return lanes_type(types.UniTuple(types.float32, len(numbers)), types.float32), emit


@intrinsic
def lane(_: Any, x: Any, index: Any) -> Any:
    """One lane as a number."""
    return types.float32(x, index), lambda context, builder, signature, args: builder.extract_element(*args)


@inline
def minimum(x: Lanes, y: Lanes) -> Lanes:
    """The smaller one, or `y` where either is NaN."""
    return select(x < y, x, y)


@inline
def maximum(x: Lanes, y: Lanes) -> Lanes:
    """The larger one, or `y` where either is NaN."""
    return select(x > y, x, y)


@inline
def clamp(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(x, low), high)


_ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to a whole number, which lands in the lowest bits


@inline
def exp2(x: Lanes) -> Lanes:
    """2^x to a relative 3e-7 for |x| < 126, and garbage beyond."""
    shifted = x + _ROUNDER
    f = x - (shifted - _ROUNDER)
    p = fma(fma(fma(f, 0.00132647273, 0.00967151305), f, 0.0555073375), f, 0.240222421)
    return _times_power_of_two(fma(fma(p, f, 0.693146978), f, 1.0), shifted)


@inline
def log2(x: Lanes) -> Lanes:
    """log2 of a positive x, by the series of atanh around the nearest power of two."""
    power = _exponent(x * 2**0.5)
    mantissa = _times_power_of_two(x, _ROUNDER - power)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    return power + s * 2.8853900817779268 * (1.0 + s2 * (1 / 3 + s2 * (1 / 5 + s2 * (1 / 7 + s2 * (1 / 9)))))


@inline
def exp(x: Lanes) -> Lanes:
    """e^x, held between 2^-120 and 2^120. It is NaN for an x that is not finite."""
    return exp2(clamp(x * 1.4426950408889634, spread(-120.0), spread(120.0))) + (x - x)

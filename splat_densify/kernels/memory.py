"""Moving lanes to and from contiguous arrays. Indices count elements, flat, and are not checked."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from splat_densify.kernels.simd import FLOATS, LANES, call, join, lanes_type, repeat, shuffle

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    """A pointer to a `vector` at index `args[1]` of the array or scratch space `args[0]`."""
    kind, base = signature.args[0], args[0]
    if isinstance(kind, types.Array):
        base = context.make_array(kind)(context, builder, base).data
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.bitcast(builder.gep(base, [index]), vector.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    """The mask of the first `count` lanes; `count` may be negative or above sixteen."""
    order = ir.VectorType(_I32, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", order, repeat(builder, builder.trunc(count, _I32)))


def _load_some(builder: Any, address: Any, count: Any) -> Any:
    zeros = FLOATS([0.0] * LANES)
    return call(
        builder, "llvm.masked.load.v16f32.p0", FLOATS, address, _I32(4), _first(builder, count), zeros
    )


def _store_some(builder: Any, address: Any, count: Any, value: Any) -> None:
    """A masked store takes dozens of cycles on AMD's AVX2 cores, so whole vectors do without."""
    with builder.if_else(builder.icmp_signed(">=", count, _I64(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(value, address, align=4)
        with part:
            mask = _first(builder, count)
            call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), value, address, _I32(4), mask)


@intrinsic(prefer_literal=True)
def scratch(_: Any, size: Any) -> Any:
    """Uninitialised float32s on this thread's stack. `size` is a constant."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            space = builder.alloca(ir.FloatType(), size=size.literal_value)
            space.align = 64
        return space

    return types.CPointer(types.float32)(size), emit


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Sixteen consecutive values of a float32 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, FLOATS), align=4)

    return lanes_type(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, FLOATS), align=4)

    return types.none(array, index, lanes_type), emit


@intrinsic
def load_some(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Up to `count` consecutive values, then zeros. Nothing beyond them is read."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load_some(builder, _address(context, builder, signature, args, FLOATS), args[2])

    return lanes_type(array, index, types.int64), emit


@intrinsic
def store_some(_: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Store the first `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _store_some(builder, _address(context, builder, signature, args, FLOATS), args[2], args[3])

    return types.none(array, index, types.int64, lanes_type), emit


@intrinsic(prefer_literal=True)
def store_first(_: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """`store_some` for a constant `count`, which needs no mask."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        part = shuffle(builder, args[3], args[3], range(count.literal_value))
        builder.store(part, _address(context, builder, signature, args, part.type), align=4)

    return types.none(array, index, count, lanes_type), emit


@intrinsic(prefer_literal=True)
def load_rows(_: Any, array: Any, row: Any, count: Any, width: Any) -> Any:
    """The columns of `count` rows (up to sixteen) of constant `width`, one row in each lane."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    columns = width.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, size = (builder.mul(arg, _I64(columns)) for arg in args[1:3])
        base = _address(context, builder, signature, (args[0], start), FLOATS)
        parts = [
            _load_some(builder, builder.gep(base, [_I64(i)]), builder.sub(size, _I64(i * LANES)))
            for i in range(columns)
        ]
        whole = join(builder, parts)
        values = [shuffle(builder, whole, whole, range(i, columns * LANES, columns)) for i in range(columns)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(lanes_type, columns)(array, types.int64, types.int64, width), emit


@intrinsic
def store_rows(_: Any, array: Any, row: Any, count: Any, values: Any) -> Any:
    """The reverse of `load_rows`: `values` is a tuple of columns."""
    columns = len(values)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, size = (builder.mul(arg, _I64(columns)) for arg in args[1:3])
        base = _address(context, builder, signature, (args[0], start), FLOATS)
        whole = join(builder, cgutils.unpack_tuple(builder, args[3]))
        order = [k % columns * LANES + k // columns for k in range(columns * LANES)]
        for i in range(columns):
            part = shuffle(builder, whole, whole, order[i * LANES : (i + 1) * LANES])
            _store_some(builder, builder.gep(base, [_I64(i)]), builder.sub(size, _I64(i * LANES)), part)

    return types.none(array, types.int64, types.int64, values), emit


@intrinsic
def transpose(_: Any, array: Any, index: Any) -> Any:
    """Transpose, in place, the 16 x 16 values that start at `index`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base = _address(context, builder, signature, args, FLOATS)
        places = [builder.gep(base, [_I64(i)]) for i in range(LANES)]
        rows = [builder.load(place, align=4) for place in places]
        zips = [[half + i // 2 + i % 2 * LANES for i in range(LANES)] for half in (0, 8)]
        for _ in range(4):
            rows = [shuffle(builder, rows[i], rows[i + 8], order) for i in range(8) for order in zips]
        for place, row in zip(places, rows, strict=True):
            builder.store(row, place, align=4)

    return types.none(array, index), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching a value that will be read soon."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.none(array, index), emit

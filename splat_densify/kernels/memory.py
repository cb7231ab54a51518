"""Moving lanes to and from contiguous arrays. Indices count elements, flat, and are not checked."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from splat_densify.kernels.simd import FLOATS, LANES, QUAD, call, join, lanes_type, repeat, shuffle

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_AHEAD = 2  # groups of sixteen rows between asking for one and loading it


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


def _prefetch(builder: Any, address: Any) -> None:
    address = builder.bitcast(address, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


def _four_by_four(builder: Any, vectors: list[Any], unit: int) -> list[Any]:
    """Transpose four vectors in cells of `unit` lanes, 1 or `QUAD`. Both take only cheap shuffles."""

    def mixed(first: Any, second: Any, *cells: int) -> Any:
        starts = [cell % QUAD * unit + cell // QUAD * LANES for cell in cells]
        order = [
            at + start + i for at in range(0, LANES, QUAD * unit) for start in starts for i in range(unit)
        ]
        return shuffle(builder, first, second, order)

    pairs = [[mixed(*vectors[i : i + 2], k, k + 4, k + 1, k + 5) for i in (0, 2)] for k in (0, 2)]
    return [mixed(*pair, k, k + 1, k + 4, k + 5) for pair in pairs for k in (0, 2)]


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
        for i in range(columns):  # kernels read too many arrays for the processor to fetch them all in time
            _prefetch(builder, builder.gep(base, [_I64(i + _AHEAD * columns)]))
        parts = [
            _load_some(builder, builder.gep(base, [_I64(i)]), builder.sub(size, _I64(i * LANES)))
            for i in range(columns)
        ]
        if columns == QUAD:
            values = _four_by_four(builder, _four_by_four(builder, parts, QUAD), 1)
        else:
            whole, end = join(builder, parts), columns * LANES
            values = [shuffle(builder, whole, whole, range(i, end, columns)) for i in range(columns)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(lanes_type, columns)(array, types.int64, types.int64, width), emit


@intrinsic
def store_rows(_: Any, array: Any, row: Any, count: Any, values: Any) -> Any:
    """The reverse of `load_rows`: `values` is a tuple of columns."""
    columns = len(values)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, size = (builder.mul(arg, _I64(columns)) for arg in args[1:3])
        base = _address(context, builder, signature, (args[0], start), FLOATS)
        parts = cgutils.unpack_tuple(builder, args[3])
        if columns == QUAD:
            parts = _four_by_four(builder, _four_by_four(builder, parts, 1), QUAD)
        else:
            whole = join(builder, parts)
            order = [k % columns * LANES + k // columns for k in range(columns * LANES)]
            parts = [
                shuffle(builder, whole, whole, order[i : i + LANES]) for i in range(0, len(order), LANES)
            ]
        for i, part in enumerate(parts):
            _store_some(builder, builder.gep(base, [_I64(i)]), builder.sub(size, _I64(i * LANES)), part)

    return types.none(array, types.int64, types.int64, values), emit


@intrinsic
def transpose(_: Any, array: Any, index: Any) -> Any:
    """Transpose, in place, the 16 x 16 values that start at `index`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base = _address(context, builder, signature, args, FLOATS)
        places = [builder.gep(base, [_I64(i)]) for i in range(LANES)]
        rows = [builder.load(place, align=4) for place in places]
        for i in range(0, LANES, QUAD):
            rows[i : i + QUAD] = _four_by_four(builder, rows[i : i + QUAD], 1)
        for i in range(QUAD):
            rows[i::QUAD] = _four_by_four(builder, rows[i::QUAD], QUAD)
        for place, row in zip(places, rows, strict=True):
            builder.store(row, place, align=4)

    return types.none(array, index), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching a value that will be read soon."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _prefetch(builder, _address(context, builder, signature, args, FLOATS))

    return types.none(array, index), emit

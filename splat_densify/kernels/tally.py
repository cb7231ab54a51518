"""Sums over lanes: running ones that take a single register, and adding up many vectors at once.

With AVX2, lanes take two of only sixteen registers, so a loop that kept several sums in them would spill.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

from splat_densify.kernels.jit import inline
from splat_densify.kernels.simd import LANES, QUAD, Lanes, call, join, lane, lanes_type, repeat, shuffle

Tally: TypeAlias = Any

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_WIDTH = LANES if "+avx512f" in _FEATURES else LANES // 2
_SUMS = ir.VectorType(ir.FloatType(), _WIDTH)


class TallyType(types.Type):
    """Numba's type for a running sum, which is spread over some lanes."""


_tally_type = TallyType("tally")
register_model(TallyType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _SUMS))


def _parts(builder: Any, x: Any) -> list[Any]:
    return [shuffle(builder, x, x, range(at, at + _WIDTH)) for at in range(0, x.type.count, _WIDTH)]


@intrinsic
def new_tally(_: Any) -> Any:
    return _tally_type(), lambda *_: _SUMS([0.0] * _WIDTH)


@intrinsic
def tally(_: Any, sums: Any, x: Any, y: Any) -> Any:
    """`sums` with x * y added from all lanes. `y` may be a number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, values, factors = args
        if y != lanes_type:
            factors = repeat(builder, context.cast(builder, factors, y, types.float32))
        for pair in zip(_parts(builder, values), _parts(builder, factors), strict=True):
            result = call(builder, f"llvm.fmuladd.v{_WIDTH}f32", _SUMS, *pair, result)
        return result

    return _tally_type(_tally_type, lanes_type, y), emit


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """Lane i of the result is the sum of `vectors[i]`, for a tuple of up to sixteen lanes or tallies."""
    zero = _SUMS([0.0] * _WIDTH)
    by_lane = [
        side + quad + i for quad in range(0, _WIDTH, QUAD) for side in (0, _WIDTH) for i in (0, QUAD // 2)
    ]
    by_quad = [quad + i for quad in range(0, 2 * _WIDTH, 2 * QUAD) for i in range(QUAD)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [_parts(builder, vector) for vector in cgutils.unpack_tuple(builder, args[0])]
        level = [builder.fadd(*own) if len(own) == 2 else own[0] for own in parts]
        level += [zero] * (LANES - len(level))
        for evens, step in [(by_lane, 1)] * 2 + [(by_quad, QUAD)] * (_WIDTH // (2 * QUAD)):
            odds, pairs = [i + step for i in evens], zip(level[::2], level[1::2], strict=True)
            level = [builder.fadd(shuffle(builder, *p, evens), shuffle(builder, *p, odds)) for p in pairs]
        return join(builder, level)

    return lanes_type(vectors), emit


@inline
def total(x: Lanes) -> float:
    return lane(totals((x,)), 0)

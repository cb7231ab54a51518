"""The anchored step of `shN` as one pass over memory on a GPU, a value a thread."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.launch import blocks, launch, load_run, own_rows, store_run
from splat_densify.optim.rmsprop.anchor import STEEPEST, TINY, Anchor, is_plain
from splat_densify.optim.rmsprop.cuda.plain import boost
from splat_densify.optim.rmsprop.warmup import log_of

ROWS = 16

_STEEPEST = tl.constexpr(STEEPEST)


def step(shN: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], anchor: Anchor) -> Any:
    if not is_plain(shN, grad, state, group, anchor):
        return NotImplemented
    lr, alpha, eps, warmup = (float(group[name]) for name in ("lr", "alpha", "eps", "warmup"))
    columns = (state[name] for name in ("square_avg", "age", "anchor_slopes", "anchor_weight"))
    launch(
        _step,
        blocks(len(shN), ROWS),
        shN,
        *(grad, *columns, *anchor, len(shN), lr, alpha, 1 - alpha, log_of(alpha), eps, warmup),
        TINY=TINY,
        BANDS=shN.shape[1],
        ROWS=ROWS,
        num_warps=8,
    )
    torch.autograd.graph.increment_version(shN)
    torch.autograd.graph.increment_version(anchor.sh0)
    return None


@triton.jit
def by_channel(rows: tl.tensor, wanted: tl.tensor) -> tuple[tl.tensor, ...]:
    """For `rows` [ROWS, 1, 1]: the places [ROWS, 1, 4] of their colours, and which of those are `wanted`."""
    channels = tl.arange(0, 4)[None, None, :]
    return 3 * rows + channels, wanted & (channels < 3)


@triton.jit
def step_rows(
    values: tl.tensor, grads: tl.tensor, squares: tl.tensor, slopes: tl.tensor, weights: tl.tensor,
    rows: tl.tensor, moving: tl.tensor, seen: tl.tensor, pull: tl.tensor, gain: tl.tensor, keep: tl.tensor,
    warm: tl.tensor, lr: tl.tensor, blend: tl.tensor, eps: tl.tensor, TINY: tl.constexpr, BANDS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Returns what `sh0` must make up. Shapes are [rows, harmonics, channels].

    `pull` is the gradient of `sh0`. Rows that are `moving` but not `seen` have no gradient.
    """
    bands, channels = tl.arange(0, 16)[None, :, None], tl.arange(0, 4)[None, None, :]
    at, stored = rows * BANDS + bands, (bands < BANDS) & (channels < 3)
    own = 3 * BANDS * rows + (3 * bands + channels)
    slope = load_run(slopes, at, seen & (bands < BANDS), 0.0)
    weight = keep * tl.load(weights + rows, moving, 0.0) + tl.sum(pull * pull, 2)[:, :, None]
    rest = gain * load_run(grads, own, seen & stored, 0.0) - slope * pull
    square = keep * load_run(squares, own, moving & stored, 1.0) + blend * rest * rest
    change = tl.where(seen & stored, lr * (rest / (tl.sqrt(square) * warm + eps)), 0.0)
    value = load_run(values, own, seen & stored, 0.0) - change
    lean = tl.sum(rest * pull, 2)[:, :, None]
    tl.debug_barrier()  # several threads share a row, and all have read its old values
    store_run(squares, own, square, moving & stored)
    store_run(values, own, value, seen & stored)
    learned = tl.minimum(tl.maximum(slope + lean / (weight + TINY), -_STEEPEST), _STEEPEST)
    store_run(slopes, at, learned, seen & (bands < BANDS))
    tl.store(weights + rows, weight, moving)
    return tl.sum(change * slope, 1)[:, None, :]


@triton.jit(do_not_specialize=["count"])
def _step(
    values: tl.tensor, grads: tl.tensor, squares: tl.tensor, ages: tl.tensor, slopes: tl.tensor,
    weights: tl.tensor, sh0: tl.tensor, sh0_grads: tl.tensor, count: tl.tensor, lr: tl.tensor,
    alpha: tl.tensor, blend: tl.tensor, log_alpha: tl.tensor, eps: tl.tensor, warmup: tl.tensor,
    TINY: tl.constexpr, BANDS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(ROWS)[:, None, None]
    live = rows < count
    at, inside = by_channel(rows, live)
    age, color, pull = (
        tl.load(ages + rows, live, 0.0) + 1,
        tl.load(sh0 + at, inside, 0.0),
        tl.load(sh0_grads + at, inside, 0.0),
    )
    warm = boost(age, log_alpha, warmup)
    color += step_rows(
        values,
        grads,
        squares,
        slopes,
        weights,
        rows,
        live,
        live,
        pull,
        1.0,
        alpha,
        warm,
        lr,
        blend,
        eps,
        TINY,
        BANDS,
    )
    tl.store(sh0 + at, color, inside)
    tl.store(ages + rows, age, live)

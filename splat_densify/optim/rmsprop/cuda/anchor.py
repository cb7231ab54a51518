"""The anchored step of `shN` as one pass over memory on a GPU, a harmonic of a Gaussian a thread."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.launch import blocks, launch, own_rows
from splat_densify.optim.rmsprop.anchor import TINY, Anchor, is_plain
from splat_densify.optim.rmsprop.cuda.plain import boost
from splat_densify.optim.rmsprop.warmup import log_of

_ROWS = 32


def step(shN: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], anchor: Anchor) -> Any:
    if not is_plain(shN, grad, state, group, anchor):
        return NotImplemented
    lr, alpha, eps, warmup = (float(group[name]) for name in ("lr", "alpha", "eps", "warmup"))
    columns = (state[name] for name in ("square_avg", "age", "anchor_slopes", "anchor_weight"))
    launch(
        _step,
        blocks(len(shN), _ROWS),
        shN,
        *(grad, *columns, *anchor, len(shN), lr, alpha, 1 - alpha, log_of(alpha), eps, warmup),
        TINY=TINY,
        BANDS=shN.shape[1],
        ROWS=_ROWS,
        num_warps=8,
    )
    torch.autograd.graph.increment_version(shN)
    torch.autograd.graph.increment_version(anchor.sh0)
    return None


@triton.jit(do_not_specialize=["count"])
def _step(
    values: tl.tensor, grads: tl.tensor, squares: tl.tensor, ages: tl.tensor, slopes: tl.tensor,
    weights: tl.tensor, sh0: tl.tensor, sh0_grads: tl.tensor, count: tl.tensor, lr: tl.tensor,
    alpha: tl.tensor, blend: tl.tensor, log_alpha: tl.tensor, eps: tl.tensor, warmup: tl.tensor,
    TINY: tl.constexpr, BANDS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    rows, bands = own_rows(ROWS), tl.arange(0, 16)
    live = rows < count
    at, inside = rows[:, None] * BANDS + bands[None, :], live[:, None] & (bands[None, :] < BANDS)
    age, weight = tl.load(ages + rows, live, 0.0) + 1, alpha * tl.load(weights + rows, live, 0.0)
    slope, warm = tl.load(slopes + at, inside, 0.0), boost(age, log_alpha, warmup)[:, None]
    lean = tl.zeros((ROWS, 16), tl.float32)
    for channel in tl.static_range(3):
        own, base = 3 * at + channel, 3 * rows + channel
        pull, color = tl.load(sh0_grads + base, live, 0.0), tl.load(sh0 + base, live, 0.0)
        rest = tl.load(grads + own, inside, 0.0) - slope * pull[:, None]
        square = alpha * tl.load(squares + own, inside, 1.0) + blend * rest * rest
        change = tl.where(inside, lr * (rest / (tl.sqrt(square) * warm + eps)), 0.0)
        value = tl.load(values + own, inside, 0.0) - change
        color += tl.sum(change * slope, 1)
        lean += rest * pull[:, None]
        weight += pull * pull
        tl.debug_barrier()  # several threads share a row, and all have read its old values
        tl.store(squares + own, square, inside)
        tl.store(values + own, value, inside)
        tl.store(sh0 + base, color, live)
    tl.store(slopes + at, slope + lean / (weight[:, None] + TINY), inside)
    tl.store(weights + rows, weight, live)
    tl.store(ages + rows, age, live)

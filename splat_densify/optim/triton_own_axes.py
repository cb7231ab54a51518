"""The step along own axes as one pass over memory on a GPU, a Gaussian a thread."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.launch import blocks, launch, own_rows

from .own_axes import LONGEST, SHORTEST, Axes, is_plain
from .triton_rmsprop import boost
from .warmup import log_of

_BLOCK = 256


def step(means: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], axes: Axes) -> Any:
    if not is_plain(means, grad, state, group, axes):
        return NotImplemented
    lr, alpha, eps, warmup = (float(group[name]) for name in ("lr", "alpha", "eps", "warmup"))
    launch(
        _step,
        blocks(len(means), _BLOCK),
        *(means, grad, state["square_avg"], state["age"], *axes[:3], len(means)),
        *(lr, alpha, 1 - alpha, log_of(alpha), eps, warmup, float(axes.power)),
        SHORTEST=SHORTEST,
        LONGEST=LONGEST,
        BLOCK=_BLOCK,
        num_warps=8,
    )
    torch.autograd.graph.increment_version(means)
    return None


@triton.jit
def _turned(
    u: tl.tensor, v: tl.tensor, t: tl.tensor, w: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor
) -> tl.tensor:
    twice = 2 / tl.maximum(w * w + x * x + y * y + z * z, 1e-30)
    a, b, c = twice * (y * t - z * v), twice * (z * u - x * t), twice * (x * v - y * u)
    return u + w * a + y * c - z * b, v + w * b + z * a - x * c, t + w * c + x * b - y * a


@triton.jit
def _along(
    grad: tl.tensor, squares: tl.tensor, scales: tl.tensor, inside: tl.tensor, warm: tl.tensor,
    alpha: tl.tensor, blend: tl.tensor, eps: tl.tensor, typical: tl.tensor, power: tl.tensor,
    SHORTEST: tl.constexpr, LONGEST: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """One axis: its step at a rate of 1. Its mean square is stored."""
    square = alpha * tl.load(squares, inside, 1.0) + blend * grad * grad
    tl.store(squares, square, inside)
    length = tl.exp((tl.load(scales, inside, 0.0) - typical) * power)
    return tl.minimum(tl.maximum(length, SHORTEST), LONGEST) * (grad / (tl.sqrt(square) * warm + eps))


@triton.jit(do_not_specialize=["count"])
def _step(
    means: tl.tensor, grads: tl.tensor, squares: tl.tensor, ages: tl.tensor, quats: tl.tensor,
    scales: tl.tensor, typical: tl.tensor, count: tl.tensor, lr: tl.tensor, alpha: tl.tensor,
    blend: tl.tensor, log_alpha: tl.tensor, eps: tl.tensor, warmup: tl.tensor, power: tl.tensor,
    SHORTEST: tl.constexpr, LONGEST: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(BLOCK)
    inside, at = rows < count, 3 * rows
    age = tl.load(ages + rows, inside, 0.0) + 1
    tl.store(ages + rows, age, inside)
    warm, middle = boost(age, log_alpha, warmup), tl.load(typical)
    w, x = tl.load(quats + 4 * rows, inside, 1.0), tl.load(quats + 4 * rows + 1, inside, 0.0)
    y, z = tl.load(quats + 4 * rows + 2, inside, 0.0), tl.load(quats + 4 * rows + 3, inside, 0.0)
    a, b = tl.load(grads + at, inside, 0.0), tl.load(grads + at + 1, inside, 0.0)
    a, b, c = _turned(a, b, tl.load(grads + at + 2, inside, 0.0), -w, x, y, z)
    squares, scales = squares + at, scales + at
    a = _along(a, squares, scales, inside, warm, alpha, blend, eps, middle, power, SHORTEST, LONGEST)
    b = _along(b, squares + 1, scales + 1, inside, warm, alpha, blend, eps, middle, power, SHORTEST, LONGEST)
    c = _along(c, squares + 2, scales + 2, inside, warm, alpha, blend, eps, middle, power, SHORTEST, LONGEST)
    a, b, c = _turned(a, b, c, w, x, y, z)
    tl.store(means + at, tl.load(means + at, inside, 0.0) - lr * a, inside)
    tl.store(means + at + 1, tl.load(means + at + 1, inside, 0.0) - lr * b, inside)
    tl.store(means + at + 2, tl.load(means + at + 2, inside, 0.0) - lr * c, inside)

"""The steps along and about own axes, each as one pass over memory on a GPU, a Gaussian a thread."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.launch import blocks, launch, own_rows
from splat_densify.optim.rmsprop.cuda.plain import boost, with_drift
from splat_densify.optim.rmsprop.own_axes import LONGEST, SHORTEST, Axes
from splat_densify.optim.rmsprop.own_turns import ROUNDEST
from splat_densify.optim.rmsprop.plain import drift_weights, is_plain
from splat_densify.optim.rmsprop.warmup import log_of

_BLOCK = 256


def step(means: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], axes: Axes) -> Any:
    if not is_plain(means, grad, state, group, *axes[:3]):
        return NotImplemented
    shapes = *axes[:3], float(axes.power), float(group.get("max_step", 0))
    _run(_step, means, grad, state, group, *shapes, SHORTEST=SHORTEST, LONGEST=LONGEST)
    return None


def turn(
    quats: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], log_scales: Tensor
) -> Any:
    if group.get("max_step") or not is_plain(quats, grad, state, group, log_scales):
        return NotImplemented
    _run(_turn, quats, grad, state, group, log_scales, ROUNDEST=ROUNDEST)
    return None


def _run(
    work: Any, param: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], *shapes: Any,
    **constants: float,
) -> None:  # fmt: skip
    lr, alpha, eps, warmup = (float(group[name]) for name in ("lr", "alpha", "eps", "warmup"))
    drifts = state["drift" if group["drift"] else "square_avg"]  # which is then never touched
    launch(
        work,
        blocks(len(param), _BLOCK),
        *(param, grad, state["square_avg"], drifts, state["age"], len(param)),
        *(lr, alpha, 1 - alpha, log_of(alpha), eps, warmup, *drift_weights(group), *shapes),
        **constants,
        DRIFT=bool(group["drift"]),
        BLOCK=_BLOCK,
        num_warps=8,
    )
    torch.autograd.graph.increment_version(param)


@triton.jit
def turned(
    u: tl.tensor, v: tl.tensor, t: tl.tensor, w: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor
) -> tl.tensor:
    twice = 2 / tl.maximum(w * w + x * x + y * y + z * z, 1e-30)
    a, b, c = twice * (y * t - z * v), twice * (z * u - x * t), twice * (x * v - y * u)
    return u + w * a + y * c - z * b, v + w * b + z * a - x * c, t + w * c + x * b - y * a


@triton.jit
def three(values: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(values, inside, 0.0), tl.load(values + 1, inside, 0.0), tl.load(values + 2, inside, 0.0)


@triton.jit
def stretched(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, s: tl.tensor, t: tl.tensor, u: tl.tensor, typical: tl.tensor,
    power: tl.tensor, max_step: tl.tensor, SHORTEST: tl.constexpr, LONGEST: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A step along the axes whose log scales are s, t and u, lengthened by those and then bounded."""
    a *= tl.minimum(tl.maximum(tl.exp((s - typical) * power), SHORTEST), LONGEST)
    b *= tl.minimum(tl.maximum(tl.exp((t - typical) * power), SHORTEST), LONGEST)
    c *= tl.minimum(tl.maximum(tl.exp((u - typical) * power), SHORTEST), LONGEST)
    reach = max_step * tl.exp(tl.maximum(s, tl.maximum(t, u)))
    length = tl.maximum(tl.sqrt(a * a + b * b + c * c), 1e-30)
    share = tl.where((max_step > 0) & (length > reach), reach / length, 1.0)
    return a * share, b * share, c * share


@triton.jit
def torque(
    gw: tl.tensor,
    gx: tl.tensor,
    gy: tl.tensor,
    gz: tl.tensor,
    w: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
) -> tl.tensor:
    """A quaternion's gradient as one about each of its own axes."""
    a, b = w * gx - x * gw - y * gz + z * gy, w * gy - y * gw - z * gx + x * gz
    return a, b, w * gz - z * gw - x * gy + y * gx


@triton.jit
def store_spun(
    quats: tl.tensor, inside: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, s: tl.tensor, t: tl.tensor,
    u: tl.tensor, w: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, ROUNDEST: tl.constexpr,
) -> None:  # fmt: skip
    """The quaternion after a step about the axes whose log scales are s, t and u."""
    a, b, c = a / (tl.abs(t - u) + ROUNDEST), b / (tl.abs(u - s) + ROUNDEST), c / (tl.abs(s - t) + ROUNDEST)
    length = tl.sqrt(1 + a * a + b * b + c * c)
    tl.store(quats, (w + x * a + y * b + z * c) / length, inside)
    tl.store(quats + 1, (x - w * a - y * c + z * b) / length, inside)
    tl.store(quats + 2, (y - w * b - z * a + x * c) / length, inside)
    tl.store(quats + 3, (z - w * c - x * b + y * a) / length, inside)


@triton.jit
def _aged(ages: tl.tensor, inside: tl.tensor, log_alpha: tl.tensor, warmup: tl.tensor) -> tl.tensor:
    """Age the rows by a step, and return their warm-up factors."""
    age = tl.load(ages, inside, 0.0) + 1
    tl.store(ages, age, inside)
    return boost(age, log_alpha, warmup)


@triton.jit
def _axis(
    grad: tl.tensor, at: tl.tensor, squares: tl.tensor, drifts: tl.tensor, inside: tl.tensor, warm: tl.tensor,
    lr: tl.tensor, alpha: tl.tensor, blend: tl.tensor, eps: tl.tensor, now: tl.tensor, later: tl.tensor,
    fresh: tl.tensor, DRIFT: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """One axis: its step. Its mean square and drift are stored."""
    square = alpha * tl.load(squares + at, inside, 1.0) + blend * grad * grad
    tl.store(squares + at, square, inside)
    change = lr * (grad / (tl.sqrt(square) * warm + eps))
    if DRIFT:
        change = with_drift(change, drifts + at, inside, now, later, fresh)
    return change


@triton.jit(do_not_specialize=["count"])
def _step(
    means: tl.tensor, grads: tl.tensor, squares: tl.tensor, drifts: tl.tensor, ages: tl.tensor,
    count: tl.tensor, lr: tl.tensor, alpha: tl.tensor, blend: tl.tensor, log_alpha: tl.tensor, eps: tl.tensor,
    warmup: tl.tensor, now: tl.tensor, later: tl.tensor, fresh: tl.tensor, quats: tl.tensor,
    scales: tl.tensor, typical: tl.tensor, power: tl.tensor, max_step: tl.tensor,
    SHORTEST: tl.constexpr, LONGEST: tl.constexpr, DRIFT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(BLOCK)
    inside, at = rows < count, 3 * rows
    warm, middle = _aged(ages + rows, inside, log_alpha, warmup), tl.load(typical)
    w = tl.load(quats + 4 * rows, inside, 1.0)
    x, y, z = three(quats + 4 * rows + 1, inside)
    a, b, c = three(grads + at, inside)
    a, b, c = turned(a, b, c, -w, x, y, z)
    a = _axis(a, at, squares, drifts, inside, warm, lr, alpha, blend, eps, now, later, fresh, DRIFT)
    b = _axis(b, at + 1, squares, drifts, inside, warm, lr, alpha, blend, eps, now, later, fresh, DRIFT)
    c = _axis(c, at + 2, squares, drifts, inside, warm, lr, alpha, blend, eps, now, later, fresh, DRIFT)
    s, t, u = three(scales + at, inside)
    a, b, c = stretched(a, b, c, s, t, u, middle, power, max_step, SHORTEST, LONGEST)
    a, b, c = turned(a, b, c, w, x, y, z)
    x, y, z = three(means + at, inside)
    tl.store(means + at, x - a, inside)
    tl.store(means + at + 1, y - b, inside)
    tl.store(means + at + 2, z - c, inside)


@triton.jit(do_not_specialize=["count"])
def _turn(
    quats: tl.tensor, grads: tl.tensor, squares: tl.tensor, drifts: tl.tensor, ages: tl.tensor,
    count: tl.tensor, lr: tl.tensor, alpha: tl.tensor, blend: tl.tensor, log_alpha: tl.tensor, eps: tl.tensor,
    warmup: tl.tensor, now: tl.tensor, later: tl.tensor, fresh: tl.tensor, scales: tl.tensor,
    ROUNDEST: tl.constexpr, DRIFT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(BLOCK)
    inside, at = rows < count, 4 * rows
    warm = _aged(ages + rows, inside, log_alpha, warmup)
    w, gw = tl.load(quats + at, inside, 1.0), tl.load(grads + at, inside, 0.0)
    x, y, z = three(quats + at + 1, inside)
    gx, gy, gz = three(grads + at + 1, inside)
    a, b, c = torque(gw, gx, gy, gz, w, x, y, z)
    a = _axis(a, at + 1, squares, drifts, inside, warm, lr, alpha, blend, eps, now, later, fresh, DRIFT)
    b = _axis(b, at + 2, squares, drifts, inside, warm, lr, alpha, blend, eps, now, later, fresh, DRIFT)
    c = _axis(c, at + 3, squares, drifts, inside, warm, lr, alpha, blend, eps, now, later, fresh, DRIFT)
    s, t, u = three(scales + 3 * rows, inside)
    store_spun(quats + at, inside, a, b, c, s, t, u, w, x, y, z, ROUNDEST)

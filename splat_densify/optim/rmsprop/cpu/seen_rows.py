"""The update of the rows in view as one pass on the CPU. Sixteen rows out of view cost a comparison."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from splat_densify.kernels.color_rows import load_row
from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import load_rows, load_some, scratch, store, store_rows, store_some
from splat_densify.kernels.simd import LANES, Lanes, Mask, bits, exp2, log2, maximum, select, spread, sqrt
from splat_densify.kernels.threads import parallel
from splat_densify.optim.rmsprop.cpu.anchor import forget_row, step_row
from splat_densify.optim.rmsprop.cpu.own_axes import longest, spun, stretched, torque, turned, within
from splat_densify.optim.rmsprop.own_axes import SAMPLE
from splat_densify.optim.rmsprop.plain import bound_of, drift_weights
from splat_densify.optim.rmsprop.seen_rows import NAMES, Update

_TASK = 512  # rows


class Rows(NamedTuple):
    """One parameter's arrays, and its rate."""

    values: np.ndarray
    grads: np.ndarray
    squares: np.ndarray
    memory: np.ndarray  # the drift, or the anchor's slopes. `sh0` has neither
    ages: np.ndarray
    rate: np.float32


class Model(NamedTuple):
    means: Rows
    scales: Rows
    quats: Rows
    opacities: Rows
    sh0: Rows
    shN: Rows
    anchor_weights: np.ndarray


class Numbers(NamedTuple):
    """The settings of an update, each a float32."""

    alpha: float
    fresh: float  # 1 - alpha
    log_alpha: float  # to the base 2
    log_drift: float  # these two are from `Update.missed_drift`
    coast: float
    eps: float
    warmup: float
    now: float  # these three are `drift_weights`
    later: float
    blend: float
    weight: float
    number: float
    typical: float  # the log scale whose step has the plain rate
    power: float
    farthest: float  # the bounds on the steps of a position and of a log scale
    most_growth: float


def step(seen: Tensor, update: Update) -> None:
    parts, rows = [update.part(name) for name in NAMES], []
    for values, state, group, grads in parts:
        memory = state.get("drift", state.get("anchor_slopes", values))
        arrays = (t.numpy() for t in (values, grads, state["square_avg"], memory, state["age"]))
        rows.append(Rows._make((*arrays, np.float32(group["lr"]))))
        torch.autograd.graph.increment_version(values)
    model, means = Model._make((*rows, parts[-1].state["anchor_weight"].numpy())), parts[0].group
    (now, later, blend), (decay, coast) = drift_weights(means), update.missed_drift
    numbers = Numbers(
        alpha=means["alpha"],
        fresh=1 - means["alpha"],
        log_alpha=_log2(means["alpha"]),
        log_drift=_log2(decay),
        coast=coast,
        eps=means["eps"],
        warmup=means["warmup"],
        now=now,
        later=later,
        blend=blend,
        weight=update.weight,
        number=update.number,
        typical=_typical(model.scales.values),
        power=update.axes_power,
        farthest=means["max_step"],
        most_growth=bound_of(parts[1].group),
    )
    accounts = seen.numpy(), update.last.numpy()
    numbers = Numbers._make(np.array(numbers, np.float32))
    parallel(_step, len(seen) // _TASK, *accounts, model, numbers, update.everyone, update.shaded)


def _log2(decay: float) -> float:
    return math.log2(max(decay, 1e-30))


@kernel
def _typical(log_scales: np.ndarray) -> float:
    """`own_axes.typical_scale`."""
    total, count = 0.0, 0
    for row in range(0, len(log_scales), len(log_scales) // SAMPLE + 1):
        for value in log_scales[row]:
            total, count = total + (value if math.isfinite(value) else 0.0), count + 1
    return total / count


class Pace(NamedTuple):
    """What the updates since their last one do to sixteen rows. Those that stay get what changes nothing."""

    seen: Mask
    elapsed: Lanes  # updates, this one included
    keep: Lanes  # the share of the mean square that outlasts them
    fade: Lanes  # the share of the drift that outlasts the missed ones
    coast: Lanes  # how many whole steps of the drift those add up to
    blend: Lanes  # those of `numbers`
    later: Lanes
    numbers: Numbers


@inline
def _power(log_base: float, count: Lanes) -> Lanes:
    return exp2(maximum(count * log_base, spread(-100.0)))


@inline
def _pace(seen: Mask, moving: Mask, last: Lanes, numbers: Numbers) -> Pace:
    elapsed = select(moving, numbers.number - last, 0.0)
    missed = maximum(elapsed - 1.0, spread(0.0))
    keep = select(moving, numbers.alpha * _power(numbers.log_alpha, missed), 1.0)
    fade = _power(numbers.log_drift, missed)
    coast = (1.0 - fade) * numbers.coast
    blend, later = select(moving, numbers.blend, 0.0), select(moving, numbers.later, 0.0)
    return Pace(seen, elapsed, keep, fade, coast, blend, later, numbers)


@inline
def _aged(ages: np.ndarray, i: int, count: int, pace: Pace) -> Lanes:
    """Age the rows, and return their warm-up factors."""
    age = load_some(ages, i, count) + pace.elapsed
    store_some(ages, i, count, age)
    unfilled = 1.0 - _power(pace.numbers.log_alpha, maximum(age, spread(1.0)))
    return exp2(log2(unfilled) * (np.float32(-0.5) * pace.numbers.warmup))


@inline
def _value(grad: Lanes, square: Lanes, drift: Lanes, boost: Lanes, rate: float, pace: Pace) -> Any:
    """One number: its step, one of its missed steps at full drift, and its new mean square and drift."""
    grad = select(pace.seen, grad * pace.numbers.weight, 0.0)
    square = pace.keep * square + pace.numbers.fresh * grad * grad
    change, faded = rate * grad / (sqrt(square) * boost + pace.numbers.eps), drift * pace.fade
    new = faded + pace.blend * (change - faded)
    return pace.numbers.now * change + pace.later * new, pace.later * drift, square, new


@inline
def _three(grad: Any, square: Any, drift: Any, boost: Lanes, rate: float, pace: Pace) -> Any:
    """`_value` of three numbers, with each of its results as a triple."""
    a = _value(grad[0], square[0], drift[0], boost, rate, pace)
    b = _value(grad[1], square[1], drift[1], boost, rate, pace)
    c = _value(grad[2], square[2], drift[2], boost, rate, pace)
    return (a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2]), (a[3], b[3], c[3])


@inline
def _with_coasting(step: Any, missed: Any, pace: Pace) -> Any:
    return (
        step[0] + pace.coast * missed[0],
        step[1] + pace.coast * missed[1],
        step[2] + pace.coast * missed[2],
    )


@inline
def _bounded(step: Any, bound: float) -> Any:
    """A NaN stays one, so that the next round removes its Gaussian."""
    a, b, c = step
    a, b, c = select(a > bound, bound, a), select(b > bound, bound, b), select(c > bound, bound, c)
    return select(a < -bound, -bound, a), select(b < -bound, -bound, b), select(c < -bound, -bound, c)


@inline
def _subtract(values: np.ndarray, i: int, count: int, step: Any) -> None:
    a, b, c = load_rows(values, i, count, 3)
    store_rows(values, i, count, (a - step[0], b - step[1], c - step[2]))


@inline
def _drifting(rows: Rows, grad: Any, i: int, count: int, pace: Pace) -> Any:
    """The step and the missed step of rows of three numbers, whose state is stored."""
    square, drift = load_rows(rows.squares, i, count, 3), load_rows(rows.memory, i, count, 3)
    step, missed, square, drift = _three(
        grad, square, drift, _aged(rows.ages, i, count, pace), rows.rate, pace
    )
    store_rows(rows.squares, i, count, square)
    store_rows(rows.memory, i, count, drift)
    return step, missed


@inline
def _step_shapes(means: Rows, scales: Rows, quats: Rows, i: int, count: int, pace: Pace) -> None:
    typical, power, most_growth = pace.numbers.typical, pace.numbers.power, pace.numbers.most_growth
    (w, x, y, z), log_scales = load_rows(quats.values, i, count, 4), load_rows(scales.values, i, count, 3)
    step, missed = _drifting(means, turned(load_rows(means.grads, i, count, 3), -w, x, y, z), i, count, pace)
    step, missed = stretched(step, log_scales, typical, power), stretched(missed, log_scales, typical, power)
    if pace.numbers.farthest:
        reach = pace.numbers.farthest * longest(log_scales[0], log_scales[1], log_scales[2])
        step, missed = within(step, reach), within(missed, reach)
    _subtract(means.values, i, count, turned(_with_coasting(step, missed, pace), w, x, y, z))

    step, missed = _drifting(scales, load_rows(scales.grads, i, count, 3), i, count, pace)
    step = _with_coasting(_bounded(step, most_growth), _bounded(missed, most_growth), pace)
    log_scales = log_scales[0] - step[0], log_scales[1] - step[1], log_scales[2] - step[2]
    store_rows(scales.values, i, count, log_scales)

    grad, boost = torque(load_rows(quats.grads, i, count, 4), w, x, y, z), _aged(quats.ages, i, count, pace)
    old_square, old_drift = load_rows(quats.squares, i, count, 4), load_rows(quats.memory, i, count, 4)
    step, missed, square, drift = _three(grad, old_square[1:], old_drift[1:], boost, quats.rate, pace)
    store_rows(quats.squares, i, count, (old_square[0], *square))
    store_rows(quats.memory, i, count, (old_drift[0], *drift))
    store_rows(quats.values, i, count, spun(_with_coasting(step, missed, pace), log_scales, w, x, y, z))


@inline
def _step_opacities(rows: Rows, i: int, count: int, pace: Pace) -> None:
    values, grads, squares, drifts, ages, rate = rows
    grad, square, drift = (
        load_some(grads, i, count),
        load_some(squares, i, count),
        load_some(drifts, i, count),
    )
    step, missed, square, drift = _value(grad, square, drift, _aged(ages, i, count, pace), rate, pace)
    store_some(squares, i, count, square)
    store_some(drifts, i, count, drift)
    store_some(values, i, count, load_some(values, i, count) - (step + pace.coast * missed))


@inline
def _channel(grad: Lanes, square: Lanes, boost: Lanes, rate: float, pace: Pace) -> Any:
    grad = select(pace.seen, grad * pace.numbers.weight, 0.0)
    square = pace.keep * square + pace.numbers.fresh * grad * grad
    return rate * grad / (sqrt(square) * boost + pace.numbers.eps), square


@inline
def _step_color(rows: Rows, i: int, count: int, pace: Pace) -> None:
    values, grads, squares, _, ages, rate = rows
    grad, square, boost = (
        load_rows(grads, i, count, 3),
        load_rows(squares, i, count, 3),
        _aged(ages, i, count, pace),
    )
    red, square_red = _channel(grad[0], square[0], boost, rate, pace)
    green, square_green = _channel(grad[1], square[1], boost, rate, pace)
    blue, square_blue = _channel(grad[2], square[2], boost, rate, pace)
    store_rows(squares, i, count, (square_red, square_green, square_blue))
    _subtract(values, i, count, (red, green, blue))


@inline
def _step_harmonics(shN: Rows, weights: np.ndarray, sh0: Rows, i: int, count: int, pace: Pace) -> None:
    values, grads, squares, slopes, ages, rate = shN
    arrays, width, k = (
        (values, squares, slopes, weights, sh0.values),
        3 * values.shape[1],
        pace.numbers.weight,
    )
    boosts, keeps = scratch(LANES), scratch(LANES)
    store(boosts, 0, _aged(ages, i, count, pace))
    store(keeps, 0, pace.keep)
    seen, moving = np.int64(bits(pace.seen)), np.int64(bits(pace.elapsed > 0.0))
    for j in range(count):
        if seen >> j & 1:
            a, b, c = load_row(grads, (i + j) * width, width)
            color, settings = sh0.grads[i + j, 0], (rate, keeps[j], pace.numbers.fresh, pace.numbers.eps)
            step_row(
                arrays,
                i + j,
                (a * k, b * k, c * k),
                (color[0] * k, color[1] * k, color[2] * k),
                boosts[j],
                settings,
            )
        elif moving >> j & 1:
            forget_row(arrays, i + j, keeps[j])


@kernel
def _step(
    counter: Any, seen: Any, last: Any, model: Model, numbers: Numbers, everyone: bool, shaded: bool
) -> None:
    mode = flush_denormals()
    for task in tasks(counter, -(-len(seen) // _TASK)):
        for i in range(task * _TASK, min((task + 1) * _TASK, len(seen)), LANES):
            count = min(LANES, len(seen) - i)
            views = load_some(seen, i, count)
            moving = views > (-1.0 if everyone else 0.0)
            if bits(moving) == 0:
                continue
            before = load_some(last, i, count)
            pace = _pace(views > 0.0, moving, before, numbers)
            store_some(last, i, count, before + pace.elapsed)
            store_some(seen, i, count, spread(0.0))
            _step_shapes(model.means, model.scales, model.quats, i, count, pace)
            _step_opacities(model.opacities, i, count, pace)
            _step_color(model.sh0, i, count, pace)
            if shaded:
                _step_harmonics(model.shN, model.anchor_weights, model.sh0, i, count, pace)
    restore_denormals(mode)

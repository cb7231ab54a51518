"""The update of the rows in view on a GPU: a launch for the geometry and one for the colours.

Of a row that does not move, each reads only its entry in `seen`. A program with no other leaves at once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.launch import anywhere, blocks, launch, own_rows
from splat_densify.optim.rmsprop.anchor import TINY
from splat_densify.optim.rmsprop.cuda.anchor import by_channel, step_rows
from splat_densify.optim.rmsprop.cuda.own_axes import store_spun, stretched, three, torque, turned
from splat_densify.optim.rmsprop.cuda.plain import boost
from splat_densify.optim.rmsprop.own_axes import LONGEST, SHORTEST, typical_scale
from splat_densify.optim.rmsprop.own_turns import ROUNDEST
from splat_densify.optim.rmsprop.plain import bound_of, drift_weights
from splat_densify.optim.rmsprop.seen_rows import NAMES, Update
from splat_densify.optim.rmsprop.warmup import log_of

_BLOCK, _COLOR_ROWS = 64, 4


def step(seen: Tensor, update: Update) -> None:
    parts = {name: update.part(name) for name in NAMES}
    scales, means = parts["scales"], parts["means"].group
    decay, coast = update.missed_drift

    def of(name: str, *keys: str) -> tuple[Tensor | float, ...]:
        values, state, group, grads = parts[name]
        return values, grads, *(state[key] for key in ("square_avg", "age", *keys)), float(group["lr"])

    common = (
        *(
            seen,
            update.last,
            len(seen),
            float(update.number),
            -1.0 if update.everyone else 0.0,
            float(update.weight),
        ),
        *(1 - means["alpha"], max(log_of(means["alpha"]), -60.0), means["eps"], means["warmup"]),
    )
    launch(
        _step_geometry,
        blocks(len(seen), _BLOCK),
        *(*common, max(log_of(decay), -60.0), coast, *drift_weights(means)),
        *(value for name in NAMES[:4] for value in of(name, "drift")),
        *(typical_scale(scales.values), update.axes_power, means["max_step"], bound_of(scales.group)),
        **{"SHORTEST": SHORTEST, "LONGEST": LONGEST, "ROUNDEST": ROUNDEST, "BLOCK": _BLOCK, "num_warps": 2},
    )
    bands = parts["shN"].values.shape[1]
    colors = *of("sh0"), *of("shN", "anchor_slopes", "anchor_weight")
    launch(
        _step_colors,
        blocks(len(seen), _COLOR_ROWS),
        *common,
        *colors,
        TINY=TINY,
        BANDS=bands,
        ROWS=_COLOR_ROWS,
        num_warps=1,
    )
    for part in parts.values():
        torch.autograd.graph.increment_version(part.values)


@triton.jit
def _idle(seen: tl.tensor, count: tl.tensor, least: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Whether none of this program's rows moves."""
    rows = own_rows(ROWS)
    return anywhere(tl.load(seen + rows, rows < count, -1.0) > least) == 0


@triton.jit
def _waiting(
    seen: tl.tensor, last: tl.tensor, rows: tl.tensor, count: tl.tensor, number: tl.tensor, least: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Which rows have a gradient, which move, and the updates since their last one."""
    views = tl.load(seen + rows, rows < count, -1.0)
    return views > 0, views > least, number - tl.load(last + rows, views > least, 0.0)


@triton.jit
def _aged(
    ages: tl.tensor, moving: tl.tensor, elapsed: tl.tensor, log_alpha: tl.tensor, warmup: tl.tensor
) -> tl.tensor:
    age = tl.load(ages, moving, 0.0) + elapsed
    tl.store(ages, age, moving)
    return boost(age, log_alpha, warmup)


@triton.jit
def _value(
    grad: tl.tensor, squares: tl.tensor, drifts: tl.tensor, moving: tl.tensor, warm: tl.tensor, lr: tl.tensor,
    keep: tl.tensor, fade: tl.tensor, blend: tl.tensor, eps: tl.tensor, now: tl.tensor, later: tl.tensor,
    fresh: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """One number: its step, and one of its missed steps at full drift. Its state is stored."""
    square, drift = keep * tl.load(squares, moving, 1.0) + blend * grad * grad, tl.load(drifts, moving, 0.0)
    change = lr * (grad / (tl.sqrt(square) * warm + eps))
    new = drift * fade + fresh * (change - drift * fade)
    tl.store(squares, square, moving)
    tl.store(drifts, new, moving)
    return now * change + later * new, later * drift


@triton.jit
def _triple(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, squares: tl.tensor, drifts: tl.tensor, moving: tl.tensor,
    warm: tl.tensor, lr: tl.tensor, keep: tl.tensor, fade: tl.tensor, blend: tl.tensor, eps: tl.tensor,
    now: tl.tensor, later: tl.tensor, fresh: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """`_value` of three numbers: their steps, and then their missed ones."""
    a, d = _value(a, squares, drifts, moving, warm, lr, keep, fade, blend, eps, now, later, fresh)
    b, e = _value(b, squares + 1, drifts + 1, moving, warm, lr, keep, fade, blend, eps, now, later, fresh)
    c, f = _value(c, squares + 2, drifts + 2, moving, warm, lr, keep, fade, blend, eps, now, later, fresh)
    return a, b, c, d, e, f


@triton.jit
def _bounded(change: tl.tensor, bound: tl.tensor) -> tl.tensor:
    return tl.where(change > bound, bound, tl.where(change < -bound, -bound, change))  # NaN stays


@triton.jit(do_not_specialize=["count"])
def _step_geometry(
    seen: tl.tensor, last: tl.tensor, count: tl.tensor, number: tl.tensor, least: tl.tensor, gain: tl.tensor,
    blend: tl.tensor, log_alpha: tl.tensor, eps: tl.tensor, warmup: tl.tensor, log_drift: tl.tensor,
    full_coast: tl.tensor, now: tl.tensor, later: tl.tensor, fresh: tl.tensor,
    means: tl.tensor, means_grads: tl.tensor, means_squares: tl.tensor, means_ages: tl.tensor,
    means_drifts: tl.tensor, means_lr: tl.tensor,
    scales: tl.tensor, scales_grads: tl.tensor, scales_squares: tl.tensor, scales_ages: tl.tensor,
    scales_drifts: tl.tensor, scales_lr: tl.tensor,
    quats: tl.tensor, quats_grads: tl.tensor, quats_squares: tl.tensor, quats_ages: tl.tensor,
    quats_drifts: tl.tensor, quats_lr: tl.tensor,
    logits: tl.tensor, logits_grads: tl.tensor, logits_squares: tl.tensor, logits_ages: tl.tensor,
    logits_drifts: tl.tensor, logits_lr: tl.tensor,
    typical: tl.tensor, power: tl.tensor, farthest: tl.tensor, most_growth: tl.tensor,
    SHORTEST: tl.constexpr, LONGEST: tl.constexpr, ROUNDEST: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(BLOCK)
    if _idle(seen, count, least, BLOCK):
        return
    shown, moving, elapsed = _waiting(seen, last, rows, count, number, least)
    keep, fade = tl.exp(elapsed * log_alpha), tl.exp((elapsed - 1) * log_drift)
    coast, at = (1 - fade) * full_coast, 3 * rows
    w = tl.load(quats + 4 * rows, moving, 1.0)
    x, y, z = three(quats + 4 * rows + 1, moving)
    s, t, u = three(scales + at, moving)

    a, b, c = three(means_grads + at, shown)
    a, b, c = turned(gain * a, gain * b, gain * c, -w, x, y, z)
    warm, middle = _aged(means_ages + rows, moving, elapsed, log_alpha, warmup), tl.load(typical)
    a, b, c, d, e, f = _triple(
        a, b, c, means_squares + at, means_drifts + at, moving, warm, means_lr, keep, fade, blend, eps, now,
        later, fresh,
    )  # fmt: skip
    a, b, c = stretched(a, b, c, s, t, u, middle, power, farthest, SHORTEST, LONGEST)
    d, e, f = stretched(d, e, f, s, t, u, middle, power, farthest, SHORTEST, LONGEST)
    a, b, c = turned(a + coast * d, b + coast * e, c + coast * f, w, x, y, z)
    d, e, f = three(means + at, moving)
    tl.store(means + at, d - a, moving)
    tl.store(means + at + 1, e - b, moving)
    tl.store(means + at + 2, f - c, moving)

    a, b, c = three(scales_grads + at, shown)
    warm = _aged(scales_ages + rows, moving, elapsed, log_alpha, warmup)
    a, b, c, d, e, f = _triple(
        gain * a, gain * b, gain * c, scales_squares + at, scales_drifts + at, moving, warm, scales_lr, keep,
        fade, blend, eps, now, later, fresh,
    )  # fmt: skip
    s -= _bounded(a, most_growth) + coast * _bounded(d, most_growth)
    t -= _bounded(b, most_growth) + coast * _bounded(e, most_growth)
    u -= _bounded(c, most_growth) + coast * _bounded(f, most_growth)
    tl.store(scales + at, s, moving)
    tl.store(scales + at + 1, t, moving)
    tl.store(scales + at + 2, u, moving)

    at = 4 * rows + 1
    a, b, c = three(quats_grads + at, shown)
    a, b, c = torque(tl.load(quats_grads + 4 * rows, shown, 0.0), a, b, c, w, x, y, z)
    warm = _aged(quats_ages + rows, moving, elapsed, log_alpha, warmup)
    a, b, c, d, e, f = _triple(
        gain * a, gain * b, gain * c, quats_squares + at, quats_drifts + at, moving, warm, quats_lr, keep,
        fade, blend, eps, now, later, fresh,
    )  # fmt: skip
    a, b, c = a + coast * d, b + coast * e, c + coast * f
    store_spun(quats + 4 * rows, moving, a, b, c, s, t, u, w, x, y, z, ROUNDEST)

    a, warm = (
        tl.load(logits_grads + rows, shown, 0.0),
        _aged(logits_ages + rows, moving, elapsed, log_alpha, warmup),
    )
    a, d = _value(
        gain * a, logits_squares + rows, logits_drifts + rows, moving, warm, logits_lr, keep, fade, blend,
        eps, now, later, fresh,
    )  # fmt: skip
    tl.store(logits + rows, tl.load(logits + rows, moving, 0.0) - (a + coast * d), moving)


@triton.jit(do_not_specialize=["count"])
def _step_colors(
    seen: tl.tensor, last: tl.tensor, count: tl.tensor, number: tl.tensor, least: tl.tensor, gain: tl.tensor,
    blend: tl.tensor, log_alpha: tl.tensor, eps: tl.tensor, warmup: tl.tensor,
    sh0: tl.tensor, sh0_grads: tl.tensor, sh0_squares: tl.tensor, sh0_ages: tl.tensor, sh0_lr: tl.tensor,
    shN: tl.tensor, shN_grads: tl.tensor, shN_squares: tl.tensor, shN_ages: tl.tensor, slopes: tl.tensor,
    weights: tl.tensor, shN_lr: tl.tensor, TINY: tl.constexpr, BANDS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """It runs last, and so it also closes the rows' accounts in `seen` and `last`."""
    rows = own_rows(ROWS)[:, None, None]
    if _idle(seen, count, least, ROWS):
        return
    shown, moving, elapsed = _waiting(seen, last, rows, count, number, least)
    keep = tl.exp(elapsed * log_alpha)
    at, inside = by_channel(rows, moving)
    age, pull = (
        tl.load(sh0_ages + rows, moving, 0.0) + elapsed,
        gain * tl.load(sh0_grads + at, inside & shown, 0.0),
    )
    square = keep * tl.load(sh0_squares + at, inside, 1.0) + blend * pull * pull
    color = tl.load(sh0 + at, inside, 0.0) - sh0_lr * (
        pull / (tl.sqrt(square) * boost(age, log_alpha, warmup) + eps)
    )
    if BANDS > 0:
        higher_age = tl.load(shN_ages + rows, moving, 0.0) + elapsed
        warm = boost(higher_age, log_alpha, warmup)
        color += step_rows(
            shN, shN_grads, shN_squares, slopes, weights, rows, moving, shown, pull, gain, keep, warm, shN_lr,
            blend, eps, TINY, BANDS,
        )  # fmt: skip
        tl.store(shN_ages + rows, higher_age, moving)
    else:
        tl.debug_barrier()  # as in `step_rows`
    tl.store(sh0_squares + at, square, inside)
    tl.store(sh0 + at, color, inside)
    tl.store(sh0_ages + rows, age, moving)
    tl.store(last + rows, number, moving)
    tl.store(seen + rows, 0.0, shown)

"""The kernels of `drawer.py`. They work on the groups of sixteen neighbouring rows that may be in view.

The g-th of those groups owns the splats from 16 g on, so the arrays of splats are as long as what is seen.
"""

from typing import Any, NamedTuple

import numpy as np

from splat_densify.color import SH_C0
from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import (
    load,
    load_rows,
    load_some,
    scratch,
    store,
    store_rows,
    store_some,
    transpose,
)
from splat_densify.kernels.simd import LANES, Lanes, Mask, bits, exp, maximum, select, spread
from splat_densify.render.cpu.backward import ABS_MEAN, COLOR, FORM, LOG_OPACITY, MEAN, Sums, splat_sum
from splat_densify.render.cpu.ellipse import (
    Frustum,
    camera_of,
    ellipse_gradient,
    ellipse_of,
    may_be_seen,
    normalise,
    on_screen,
    rotation_of,
)
from splat_densify.render.cpu.footprint import table_rows
from splat_densify.render.cpu.harmonics import add_row_gradients, colors_of
from splat_densify.render.cpu.vectors import Vector, add, hadamard, times, where

GROUPS_PER_TASK, GROUPS_PER_LOOK = 32, 256
_SQUARE = LANES * LANES
_LANE = np.arange(LANES, dtype=np.float32)


class Rows(NamedTuple):
    """The stored parameters under gsplat's names, or the sums of their gradients."""

    means: np.ndarray
    scales: np.ndarray
    quats: np.ndarray
    opacities: np.ndarray
    sh0: np.ndarray
    shN: np.ndarray


class Sight(NamedTuple):
    viewmat: np.ndarray
    K: np.ndarray
    frustum: Frustum
    eye: np.ndarray
    terms: int  # of `shN`


class Splats(NamedTuple):
    ids: np.ndarray
    radii: np.ndarray
    means2d: np.ndarray
    depths: np.ndarray
    opacities: np.ndarray
    table: np.ndarray
    colors: np.ndarray  # with a fourth column if the depth is to be blended too


class Results(NamedTuple):
    """What a backward pass gives beside the sums of the rows."""

    seen: np.ndarray
    d_means2d: np.ndarray  # these three by splat, for a strategy
    abs_means2d: np.ndarray
    d_opacities: np.ndarray
    d_views: np.ndarray  # [tasks, 4, 4], or empty


@inline
def _scales(log_scales: np.ndarray, first: int, count: int) -> Vector:
    s, t, u = load_rows(log_scales, first, count, 3)
    return exp(s), exp(t), exp(u)


@kernel
def look(counter: np.ndarray, model: Rows, sight: Sight, wanted: np.ndarray) -> None:
    """Mark the groups of which a Gaussian may be in view."""
    means, camera = model.means, camera_of(sight.viewmat, sight.K, sight.frustum)
    for task in tasks(counter, -(-len(wanted) // GROUPS_PER_LOOK)):
        for group in range(task * GROUPS_PER_LOOK, min((task + 1) * GROUPS_PER_LOOK, len(wanted))):
            i = group * LANES
            count = min(LANES, len(means) - i)
            s, t, u = load_rows(model.scales, i, count, 3)
            longest = exp(maximum(s, maximum(t, u)))
            wanted[group] = (
                bits(may_be_seen(camera, load_rows(means, i, count, 3), longest, sight.frustum)) != 0
            )


@kernel
def project_and_shade(
    counter: np.ndarray, groups: np.ndarray, model: Rows, sight: Sight, splats: Splats
) -> None:
    (means, log_scales, quats, logits, sh0, shN), (view, K, frustum, eye, terms) = model, sight
    camera = camera_of(view, K, frustum)
    for task in tasks(counter, -(-len(groups) // GROUPS_PER_TASK)):
        for group in range(task * GROUPS_PER_TASK, min((task + 1) * GROUPS_PER_TASK, len(groups))):
            i, at = groups[group] * LANES, group * LANES
            count = min(LANES, len(means) - i)
            mean, rotation = (
                load_rows(means, i, count, 3),
                rotation_of(normalise(load_rows(quats, i, count, 4))[0]),
            )
            e = ellipse_of(camera, mean, rotation, _scales(log_scales, i, count), frustum.blur)
            opacity = 1.0 / (1.0 + exp(-load_some(logits, i, count)))
            opacity = select(load(_LANE, 0) < count, opacity, 0.0)
            seen, radii, centre, depth, form = on_screen(camera, e, opacity, frustum)
            opacity, color = select(seen, opacity, 0.0), colors_of(sh0, shN, terms, i, count, mean, eye, seen)
            for lane in range(LANES):
                splats.ids[np.uint64(at + lane)] = i + lane
            store_rows(splats.radii, at, LANES, radii)
            store_rows(splats.means2d, at, LANES, centre)
            store(splats.depths, at, depth)
            store(splats.opacities, at, opacity)
            store_rows(splats.table, at, LANES, table_rows(centre, form, opacity))
            if splats.colors.shape[1] == 3:
                store_rows(splats.colors, at, LANES, color)
            else:
                store_rows(splats.colors, at, LANES, (*color, depth))


@inline
def _column(columns: Any, index: int) -> Lanes:
    return load(columns, index * LANES)


@inline
def _add_three(values: np.ndarray, i: int, count: int, begun: Mask, more: Vector) -> None:
    store_rows(
        values, i, count, add(where(begun, load_rows(values, i, count if bits(begun) else 0, 3)), more)
    )


@kernel
def add_gradients(
    counter: np.ndarray, groups: np.ndarray, model: Rows, sight: Sight, splats: Splats, sums: Sums,
    grads: Rows, results: Results,
) -> None:  # fmt: skip
    mode = flush_denormals()
    (view, K, frustum, eye, terms), opacities, colors = sight, splats.opacities, splats.colors
    d_means, d_log_scales, d_quats, d_logits, d_sh0, d_shN = grads
    seen, d_means2d, abs_means2d, d_opacities, d_views = results
    means, camera, d, zero = model.means, camera_of(view, K, frustum), scratch(_SQUARE), spread(0.0)
    for task in tasks(counter, -(-len(groups) // GROUPS_PER_TASK)):
        for group in range(task * GROUPS_PER_TASK, min((task + 1) * GROUPS_PER_TASK, len(groups))):
            i, at = groups[group] * LANES, group * LANES
            count = min(LANES, len(means) - i)
            for lane in range(LANES):
                store(d, lane * LANES, splat_sum(sums, at + lane, 0))
            transpose(d, 0)
            d_centre, d_level, opacity = (
                (_column(d, MEAN), _column(d, MEAN + 1)),
                _column(d, LOG_OPACITY),
                load(opacities, at),
            )
            d_r, d_g, d_b = _column(d, COLOR), _column(d, COLOR + 1), _column(d, COLOR + 2)
            store_rows(d_means2d, at, LANES, d_centre)
            store_rows(abs_means2d, at, LANES, (_column(d, ABS_MEAN), _column(d, ABS_MEAN + 1)))
            store(d_opacities, at, select(opacity > 0.0, d_level / opacity, 0.0))
            if colors.shape[1] == 3:
                (r, g, b), d_depth = load_rows(colors, at, LANES, 3), zero
            else:
                (r, g, b), d_depth = load_rows(colors, at, LANES, 4)[:3], _column(d, COLOR + 3)
            d_color = select(r > 0.0, d_r, 0.0), select(g > 0.0, d_g, 0.0), select(b > 0.0, d_b, 0.0)
            size = abs(d_level) + abs(d_depth) + abs(d_color[0]) + abs(d_color[1]) + abs(d_color[2])
            lit = ~(size <= 0.0)  # true of a NaN, which must show
            if bits(lit) == 0:
                continue
            views = load_some(seen, i, count)
            store_some(seen, i, count, views + select(lit, 1.0, 0.0))
            begun = views > 0.0

            # `where` also keeps a product from fusing with its sum, so views add up as they do over ranks.
            mean, scale = load_rows(means, i, count, 3), _scales(model.scales, i, count)
            _add_three(d_sh0, i, count, begun, where(lit, times(d_color, SH_C0)))
            if terms:
                add_row_gradients(d_shN, terms, i, mean, eye, d_color, lit, begun)

            d_form = _column(d, FORM), _column(d, FORM + 1), _column(d, FORM + 2)
            gaussian, d_outputs = (
                (mean, load_rows(model.quats, i, count, 4), scale),
                (d_centre, d_depth, d_form, None),
            )
            d_mean, d_quat, d_scale = ellipse_gradient(
                camera, gaussian, frustum.blur, lit, d_outputs, d_views[task]
            )
            _add_three(d_means, i, count, begun, d_mean)
            _add_three(d_log_scales, i, count, begun, where(lit, hadamard(d_scale, scale)))
            before = load_rows(d_quats, i, count if bits(begun) else 0, 4)
            d_w = select(begun, before[0], 0.0) + d_quat[0]
            store_rows(d_quats, i, count, (d_w, *add(where(begun, before[1:]), d_quat[1:])))
            d_logit = select(lit, d_level * (1.0 - opacity), 0.0)
            store_some(d_logits, i, count, select(begun, load_some(d_logits, i, count), 0.0) + d_logit)
    restore_denormals(mode)

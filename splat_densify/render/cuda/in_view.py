"""The kernels of `drawer.py`. A program is one warp with 32 rows, and leaves early if all are out of view."""

import triton
import triton.language as tl

from splat_densify.kernels.launch import anywhere, own_rows
from splat_densify.render import basis
from splat_densify.render.cuda.blend import (
    ABS_MEAN,
    COLOR,
    FORM,
    LOG_OPACITY,
    MEAN,
    PAIRS,
    SUMS,
    pair,
    store_splat,
)
from splat_densify.render.cuda.ellipse import (
    LARGEST,
    depth_of,
    ellipse_of,
    gaussian_gradient,
    may_reach,
    on_axis,
    radii_of,
    store_triple,
    store_two,
    triple,
)
from splat_densify.render.cuda.harmonics import basis_of, direction
from splat_densify.render.cuda.tile_lists import store_box

BLOCK = tl.constexpr(32)
CHUNK = tl.constexpr(4)  # rows whose harmonics are added at once
Y0, Y1, Y20, Y21, Y22 = map(tl.constexpr, (basis.SH_C0, basis.Y1, basis.Y20, basis.Y21, basis.Y22))
Y30, Y31, Y32, Y33 = map(tl.constexpr, (basis.Y30, basis.Y31, basis.Y32, basis.Y33))
_SIZES = ["count", "width", "height"]


@triton.jit
def _term(higher: tl.tensor, mask: tl.tensor, TERM: tl.constexpr) -> tl.tensor:
    return tl.load(higher + 3 * (TERM - 1), mask, 0.0)


@triton.jit
def _channel(
    first: tl.tensor,
    c: tl.tensor,
    mask: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    USED: tl.constexpr,
) -> tl.tensor:
    """One channel of a colour. `first` points into `sh0`, and `c` into `shN`."""
    color = tl.load(first, mask, 0.0) * Y0 + 0.5
    re, im, zz = x * x - y * y, 2 * x * y, z * z  # the first two make (x + i y)^2
    if USED > 1:
        color += (z * _term(c, mask, 2) - y * _term(c, mask, 1) - x * _term(c, mask, 3)) * Y1
    if USED > 4:
        color += im * Y22 * _term(c, mask, 4) + re * Y22 * _term(c, mask, 8)
        color -= z * Y21 * (y * _term(c, mask, 5) + x * _term(c, mask, 7))
        color += (3 * zz - 1) * Y20 * _term(c, mask, 6)
    if USED > 9:
        color -= (x * im + y * re) * Y33 * _term(c, mask, 9) + (x * re - y * im) * Y33 * _term(c, mask, 15)
        color += z * Y32 * (im * _term(c, mask, 10) + re * _term(c, mask, 14))
        color += (1 - 5 * zz) * Y31 * (y * _term(c, mask, 11) + x * _term(c, mask, 13))
        color += z * (5 * zz - 3) * Y30 * _term(c, mask, 12)
    return tl.where(color < 0, 0.0, color)


@triton.jit(do_not_specialize=_SIZES)
def project_and_shade(
    means: tl.tensor, quats: tl.tensor, scales: tl.tensor, logits: tl.tensor, sh0: tl.tensor, shN: tl.tensor,
    count: tl.tensor, viewmat: tl.tensor, K: tl.tensor, width: tl.tensor, height: tl.tensor, near: tl.tensor,
    blur: tl.tensor, radii: tl.tensor, means2d: tl.tensor, depths: tl.tensor, opacities: tl.tensor,
    corners: tl.tensor, spans: tl.tensor, counts: tl.tensor, table: tl.tensor, sums: tl.tensor,
    USED: tl.constexpr, STORED: tl.constexpr,
) -> None:  # fmt: skip
    """It also clears the `sums` that the blend's backward pass will add to."""
    rows = own_rows(BLOCK)
    inside = rows < count
    m0, m1, m2 = triple(means + 3 * rows, inside)
    s0, s1, s2 = triple(scales + 3 * rows, inside)
    depth, longest = depth_of(viewmat, m0, m1, m2), tl.exp(tl.maximum(tl.maximum(s0, s1), s2))
    seen = inside & (depth >= near)
    nearness = 1 / tl.where(seen, depth, 1.0)
    u, _u, j0, j1, j2 = on_axis(viewmat, K, width, m0, m1, m2, nearness, 0)
    v, _v, k0, k1, k2 = on_axis(viewmat, K, height, m0, m1, m2, nearness, 1)
    seen = (
        seen
        & may_reach(u, width, j0, j1, j2, longest, blur)
        & may_reach(v, height, k0, k1, k2, longest, blur)
    )
    rx, tiles = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.int32)
    ry, opacity = rx, rx
    if anywhere(seen):
        logit = tl.load(logits + rows, seen, 0.0)
        opacity = tl.where(logit < LARGEST, 1 / (1 + tl.exp(-logit)), 0.0)
        seen, xx, yy, narrow, shear, flat, _c = ellipse_of(
            j0, j1, j2, k0, k1, k2, tl.exp(s0), tl.exp(s1), tl.exp(s2), quats + 4 * rows, seen, blur
        )
        seen, rx, ry = radii_of(seen, u, v, xx, yy, opacity, width, height, 0.0)
        tiles = store_box(corners + rows, spans + rows, seen, u, v, rx, ry, 0, width, height)
        x, y, z, _n = direction(means, viewmat, rows, seen)
        first, higher = sh0 + 3 * rows, shN + rows * 3 * STORED
        red = _channel(first, higher, seen, x, y, z, USED)
        green = _channel(first + 1, higher + 1, seen, x, y, z, USED)
        blue = _channel(first + 2, higher + 2, seen, x, y, z, USED)
        store_splat(table + rows * PAIRS, seen, u, v, narrow, shear, flat, opacity, red, green, blue, depth)
        for part in tl.static_range(SUMS // 4):  # `sums` has whole blocks of rows
            tl.store(sums + tl.program_id(0) * BLOCK * SUMS + part * 4 * BLOCK + tl.arange(0, 4 * BLOCK), 0.0)
    store_two(radii + 2 * rows, rx.to(tl.int32), ry.to(tl.int32), inside)
    store_two(means2d + 2 * rows, tl.where(seen, u, 0.0), tl.where(seen, v, 0.0), inside)
    tl.store(depths + rows, tl.where(seen, depth, 0.0), inside)
    tl.store(opacities + rows, tl.where(seen, opacity, 0.0), inside)
    tl.store(counts + rows, tiles, inside)


@triton.jit
def _add_triple(
    totals: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, lit: tl.tensor, begun: tl.tensor
) -> None:
    d, e, f = triple(totals, begun)
    store_triple(totals, a + d, b + e, c + f, lit)


@triton.jit
def _add_harmonics(
    notes: tl.tensor, totals: tl.tensor, terms: tl.tensor, USED: tl.constexpr, STORED: tl.constexpr
) -> None:
    """For a program's rows, with neighbouring threads on neighbouring values of one row."""
    rows, columns = tl.arange(0, CHUNK)[:, None], tl.arange(0, 64)[None, :]
    term, channel = tl.minimum(columns // 3 + 1, 15), columns % 3
    for first in range(0, BLOCK, CHUNK):
        note = notes + (rows + first) * SUMS
        state = tl.load(note + LOG_OPACITY)
        values, _x, _y, _z = basis_of(terms, term, tl.load(note), tl.load(note + 1), tl.load(note + 2))
        values = tl.where(term < USED, values, 0.0) * tl.load(note + COLOR + channel)
        at, stored = totals + (rows + first) * 3 * STORED + columns, columns < 3 * STORED
        tl.store(at, tl.load(at, stored & (state > 1), 0.0) + values, stored & (state > 0))


@triton.jit
def _unclamped(row: tl.tensor, d_colors: tl.tensor, shown: tl.tensor) -> tuple[tl.tensor, ...]:
    """The gradient of a colour. A channel that was clamped at zero passes none on."""
    red, green = pair(row + 3)
    blue, _depth = pair(row + 4)
    d_red, d_green, d_blue = triple(d_colors, shown)
    return tl.where(red > 0, d_red, 0.0), tl.where(green > 0, d_green, 0.0), tl.where(blue > 0, d_blue, 0.0)


@triton.jit(do_not_specialize=_SIZES)
def add_gradients(
    means: tl.tensor, quats: tl.tensor, scales: tl.tensor, count: tl.tensor, viewmat: tl.tensor, K: tl.tensor,
    width: tl.tensor, height: tl.tensor, blur: tl.tensor, opacities: tl.tensor, table: tl.tensor,
    sums: tl.tensor, terms: tl.tensor, seen: tl.tensor, means_sums: tl.tensor, quats_sums: tl.tensor,
    scales_sums: tl.tensor, opacities_sums: tl.tensor, sh0_sums: tl.tensor, shN_sums: tl.tensor,
    d_means2d: tl.tensor, abs_means2d: tl.tensor, d_opacities: tl.tensor, d_view: tl.tensor,
    USED: tl.constexpr, STORED: tl.constexpr, POSED: tl.constexpr,
) -> None:  # fmt: skip
    """From the blend's `sums`, which it then uses for notes, to the model's."""
    rows = own_rows(BLOCK)
    inside = rows < count
    opacity, own = tl.load(opacities + rows, inside, 0.0), sums + rows * SUMS
    shown = opacity > 0
    d_u, d_v = tl.load(own + MEAN, shown, 0.0), tl.load(own + MEAN + 1, shown, 0.0)
    abs_u, abs_v = tl.load(own + ABS_MEAN, shown, 0.0), tl.load(own + ABS_MEAN + 1, shown, 0.0)
    d_level = tl.load(own + LOG_OPACITY, shown, 0.0)
    store_two(d_means2d + 2 * rows, d_u, d_v, inside)
    store_two(abs_means2d + 2 * rows, abs_u, abs_v, inside)
    tl.store(d_opacities + rows, d_level / tl.where(shown, opacity, 1.0), inside)
    if anywhere(shown):
        d_red, d_green, d_blue = _unclamped(table + tl.where(shown, rows, 0) * PAIRS, own + COLOR, shown)
        d_narrow, d_shear, d_flat = triple(own + FORM, shown)
        d_depth = tl.load(own + COLOR + 3, shown, 0.0)
        lit = (d_level != 0) | (d_u != 0) | (d_red != 0) | (d_green != 0) | (d_blue != 0) | (d_depth != 0)
        views = tl.load(seen + rows, lit, 0.0)
        begun = views > 0
        m0, m1, m2 = triple(means + 3 * rows, lit)
        s0, s1, s2 = triple(scales + 3 * rows, lit)
        s0, s1, s2 = tl.exp(s0), tl.exp(s1), tl.exp(s2)
        d_m0, d_m1, d_m2, d_s0, d_s1, d_s2, d_w, d_x, d_y, d_z = gaussian_gradient(
            viewmat, K, width, height, blur, m0, m1, m2, s0, s1, s2, quats + 4 * rows, lit, d_u, d_v, d_depth,
            d_narrow, d_shear, d_flat, 0.0, d_view, False, POSED,
        )  # fmt: skip
        _add_triple(means_sums + 3 * rows, d_m0, d_m1, d_m2, lit, begun)
        _add_triple(scales_sums + 3 * rows, d_s0 * s0, d_s1 * s1, d_s2 * s2, lit, begun)
        _add_triple(quats_sums + 4 * rows + 1, d_x, d_y, d_z, lit, begun)
        _add_triple(sh0_sums + 3 * rows, d_red * Y0, d_green * Y0, d_blue * Y0, lit, begun)
        tl.store(quats_sums + 4 * rows, tl.load(quats_sums + 4 * rows, begun, 0.0) + d_w, lit)
        tl.store(
            opacities_sums + rows, tl.load(opacities_sums + rows, begun, 0.0) + d_level * (1 - opacity), lit
        )
        x, y, z, _n = direction(means, viewmat, rows, lit)
        tl.debug_barrier()  # where a warp has 64 threads, two share a row
        tl.store(seen + rows, views + 1, lit)
        if STORED > 0:
            store_triple(own, x, y, z, lit)
            store_triple(own + COLOR, d_red, d_green, d_blue, lit)
            tl.store(own + LOG_OPACITY, lit.to(tl.float32) + begun.to(tl.float32))
            tl.debug_barrier()
            first = tl.program_id(0).to(tl.int64) * BLOCK
            _add_harmonics(sums + first * SUMS, shN_sums + first * 3 * STORED, terms, USED, STORED)

"""The kernels of `drawer.py`. Of a Gaussian out of view, all but the first read only one of its radii."""

import triton
import triton.language as tl

from splat_densify.kernels.launch import load_run, own_rows, store_run
from splat_densify.render.cuda.harmonics import basis_of, direction


@triton.jit(do_not_specialize=["count"])
def activate(
    log_scales: tl.tensor, logits: tl.tensor, count: tl.tensor, scales: tl.tensor, opacities: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(BLOCK)
    for part in tl.static_range(3):  # as one flat run
        at = tl.program_id(0).to(tl.int64) * (2 * BLOCK) + part * BLOCK + rows
        inside = at < 3 * count.to(tl.int64)
        tl.store(scales + at, tl.exp(tl.load(log_scales + at, inside, 0.0)), inside)
    logit = tl.load(logits + rows, rows < count, 0.0)
    tl.store(opacities + rows, 1 / (1 + tl.exp(-logit)), rows < count)


@triton.jit(do_not_specialize=["count"])
def shade(
    means: tl.tensor, viewmat: tl.tensor, sh0: tl.tensor, shN: tl.tensor, table: tl.tensor, radii: tl.tensor,
    depths: tl.tensor, count: tl.tensor, colors: tl.tensor,
    RADII: tl.constexpr, CHANNELS: tl.constexpr, USED: tl.constexpr, STORED: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A fourth channel gets the depth. Shapes are [rows, harmonics, channels]."""
    rows, terms, channels = (
        own_rows(BLOCK)[:, None, None],
        tl.arange(0, WIDTH)[None, :, None],
        tl.arange(0, 4)[None, None, :],
    )
    seen = tl.load(radii + RADII * rows, rows < count, 0) > 0
    x, y, z, _ = direction(means, viewmat, rows, seen)
    basis, _, _, _ = basis_of(table, terms, x, y, z)
    rgb = seen & (channels < 3)
    values = tl.load(sh0 + 3 * rows + channels + 0 * terms, rgb & (terms == 0), 0.0)
    higher = rgb & (terms > 0) & (terms < USED)
    values += load_run(shN, 3 * (STORED * rows + terms - 1) + channels, higher, 0.0)
    color = 0.5 + tl.sum(basis * values, 1)[:, None, :]
    color = tl.where(color < 0, 0.0, color)
    if CHANNELS == 4:
        color = tl.where(channels == 3, tl.load(depths + rows, seen, 0.0), color)
    tl.store(colors + CHANNELS * rows + channels, color, seen & (channels < CHANNELS))


@triton.jit
def _add(totals: tl.tensor, values: tl.tensor, lit: tl.tensor, begun: tl.tensor) -> None:
    tl.store(totals, tl.load(totals, lit & begun, 0.0) + values, lit)


@triton.jit
def _lit(
    radii: tl.tensor, d_opacities: tl.tensor, colors: tl.tensor, d_colors: tl.tensor, rows: tl.tensor,
    count: tl.tensor, RADII: tl.constexpr, CHANNELS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Which rows have a gradient. A colour that was clamped at zero passes none on."""
    shown = tl.load(radii + RADII * rows, rows < count, 0) > 0
    lit = tl.load(d_opacities + rows, shown, 0.0) != 0
    for channel in tl.static_range(CHANNELS):
        at = CHANNELS * rows + channel
        lit = lit | (tl.load(d_colors + at, tl.load(colors + at, shown, 0.0) > 0, 0.0) != 0)
    return lit


@triton.jit(do_not_specialize=["count"])
def add_colors(
    radii: tl.tensor, d_opacities: tl.tensor, d_colors: tl.tensor, seen: tl.tensor, count: tl.tensor,
    means: tl.tensor, viewmat: tl.tensor, table: tl.tensor, colors: tl.tensor, sh0_sums: tl.tensor,
    shN_sums: tl.tensor, RADII: tl.constexpr, CHANNELS: tl.constexpr, USED: tl.constexpr,
    STORED: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows, terms, channels = (
        own_rows(BLOCK)[:, None, None],
        tl.arange(0, WIDTH)[None, :, None],
        tl.arange(0, 4)[None, None, :],
    )
    lit = _lit(radii, d_opacities, colors, d_colors, rows, count, RADII, CHANNELS)
    begun, rgb, at = tl.load(seen + rows, lit, 0.0) > 0, lit & (channels < 3), CHANNELS * rows + channels
    x, y, z, _ = direction(means, viewmat, rows, lit)
    basis, _, _, _ = basis_of(table, terms, x, y, z)
    d_values = tl.where(terms < USED, basis, 0.0) * tl.load(
        d_colors + at, tl.load(colors + at, rgb, 0.0) > 0, 0.0
    )
    _add(sh0_sums + 3 * rows + channels + 0 * terms, d_values, rgb & (terms == 0), begun)
    if STORED > 0:
        at, higher = 3 * (STORED * rows + terms - 1) + channels, rgb & (terms > 0) & (terms <= STORED)
        store_run(shN_sums, at, load_run(shN_sums, at, higher & begun, 0.0) + d_values, higher)


@triton.jit(do_not_specialize=["count"])
def add_geometry(
    radii: tl.tensor, d_opacities: tl.tensor, d_colors: tl.tensor, seen: tl.tensor, count: tl.tensor,
    d_means: tl.tensor, d_quats: tl.tensor, d_scales: tl.tensor, scales: tl.tensor, opacities: tl.tensor,
    means_sums: tl.tensor, quats_sums: tl.tensor, scales_sums: tl.tensor, opacities_sums: tl.tensor,
    colors: tl.tensor, RADII: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """It runs last, and raises `seen`."""
    rows = own_rows(BLOCK)
    lit = _lit(radii, d_opacities, colors, d_colors, rows, count, RADII, CHANNELS)
    views, opacity = tl.load(seen + rows, lit, 0.0), tl.load(opacities + rows, lit, 0.0)
    d_logit = tl.load(d_opacities + rows, lit, 0.0) * opacity * (1 - opacity)
    _add(opacities_sums + rows, d_logit, lit, views > 0)
    axes, begun = tl.arange(0, 4)[None, :], views[:, None] > 0
    at, spatial = 3 * rows[:, None] + axes, lit[:, None] & (axes < 3)
    _add(means_sums + at, tl.load(d_means + at, spatial, 0.0), spatial, begun)
    _add(
        scales_sums + at,
        tl.load(d_scales + at, spatial, 0.0) * tl.load(scales + at, spatial, 0.0),
        spatial,
        begun,
    )
    at = 4 * rows[:, None] + axes
    _add(quats_sums + at, tl.load(d_quats + at, lit[:, None], 0.0), lit[:, None], begun)
    tl.debug_barrier()  # several threads share a row, and all have read its old count
    tl.store(seen + rows, views + 1, lit)

"""View-dependent colour from real spherical harmonics up to degree 3, sixteen Gaussians at a time.

colour = max(0, 0.5 + sum_k basis_k(direction) * coefficient_k), in the order and signs of the original 3DGS.
The constant term `sh0` and the rest, `shN`, are separate arrays, as trainers hold them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from splat_densify.color import SH_C0
from splat_densify.kernels.color_rows import interleaved, load_row, store_row
from splat_densify.kernels.jit import inline, kernel, tasks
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
from splat_densify.kernels.simd import (
    LANES,
    Lanes,
    Mask,
    bits,
    from_int_bits,
    maximum,
    select,
    spread,
    sqrt,
)
from splat_densify.kernels.tally import totals
from splat_densify.render.basis import Y1, Y20, Y21, Y22, Y30, Y31, Y32, Y33
from splat_densify.render.cpu.groups import groups, task_count
from splat_densify.render.cpu.vectors import Vector, add, dot, times, where

_SQUARE, _CHANNELS = LANES * LANES, 3 * LANES
_COLUMNS = 3 * _SQUARE  # room for the 45 values of sixteen Gaussians, one Gaussian in each lane


class Lighting(NamedTuple):
    """What colours depend on, or the gradients of that."""

    means: np.ndarray
    eyes: np.ndarray  # [C, 3], the cameras' centres. Their gradient is [tasks, C, 16], or empty
    sh0: np.ndarray
    shN: np.ndarray


@inline
def _basis(direction: Vector, out: Any) -> None:
    """The fifteen basis functions above the constant one."""
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    store(out, 0 * LANES, -Y1 * y)
    store(out, 1 * LANES, Y1 * z)
    store(out, 2 * LANES, -Y1 * x)
    store(out, 3 * LANES, 2 * Y22 * x * y)
    store(out, 4 * LANES, -Y21 * y * z)
    store(out, 5 * LANES, Y20 * (3.0 * zz - 1.0))
    store(out, 6 * LANES, -Y21 * x * z)
    store(out, 7 * LANES, Y22 * (xx - yy))
    store(out, 8 * LANES, -Y33 * y * (3.0 * xx - yy))
    store(out, 9 * LANES, 2 * Y32 * x * y * z)
    store(out, 10 * LANES, -Y31 * y * (5.0 * zz - 1.0))
    store(out, 11 * LANES, Y30 * z * (5.0 * zz - 3.0))
    store(out, 12 * LANES, -Y31 * x * (5.0 * zz - 1.0))
    store(out, 13 * LANES, Y32 * z * (xx - yy))
    store(out, 14 * LANES, -Y33 * x * (xx - 3.0 * yy))


@inline
def _at(columns: Any, k: int) -> Lanes:
    return load(columns, k * LANES)


@inline
def _direction_gradient(direction: Vector, g: Any) -> Vector:
    """From the gradients `g` of the values of `_basis` to that of the direction."""
    x, y, z = direction
    xy, split, lobe = 2.0 * x * y, x * x - y * y, 5.0 * z * z - 1.0
    sine = 2.0 * (Y22 * _at(g, 3) + Y32 * z * _at(g, 9))  # the factor of x y
    cosine = 2.0 * (Y22 * _at(g, 7) + Y32 * z * _at(g, 13))  # the factor of (x^2 - y^2) / 2
    dx = y * sine + x * cosine - Y1 * _at(g, 2) - Y21 * z * _at(g, 6) - Y31 * lobe * _at(g, 12)
    dx -= 3 * Y33 * (xy * _at(g, 8) + split * _at(g, 14))
    dy = x * sine - y * cosine - Y1 * _at(g, 0) - Y21 * z * _at(g, 4) - Y31 * lobe * _at(g, 10)
    dy -= 3 * Y33 * (split * _at(g, 8) - xy * _at(g, 14))
    dz = Y1 * _at(g, 1) - Y21 * (y * _at(g, 4) + x * _at(g, 6)) + 6 * Y20 * z * _at(g, 5)
    dz += Y32 * (xy * _at(g, 9) + split * _at(g, 13)) + 3 * Y30 * lobe * _at(g, 11)
    dz -= 10 * Y31 * z * (y * _at(g, 10) + x * _at(g, 12))
    return dx, dy, dz


@inline
def _direction(mean: Vector, eye: np.ndarray) -> tuple[Vector, Lanes]:
    ray = add(mean, (-eye[0], -eye[1], -eye[2]))
    inverse_length = 1.0 / maximum(sqrt(dot(ray, ray)), 1e-12)
    return times(ray, inverse_length), inverse_length


@inline
def _load_coefficients(shN: np.ndarray, first: int, wanted: int, terms: int, columns: Any) -> None:
    """Turn the rows whose bits are set in `wanted` into columns. The others are not even read."""
    stride = shN.shape[1] * 3
    for start in range(0, 3 * terms, LANES):
        for j in range(LANES):
            count = (3 * terms - start) * (np.int64(wanted) >> j & 1)
            store(columns, (start + j) * LANES, load_some(shN, (first + j) * stride + start, count))
        transpose(columns, start * LANES)


@inline
def _coefficient(columns: Any, k: int) -> Vector:
    return _at(columns, 3 * k), _at(columns, 3 * k + 1), _at(columns, 3 * k + 2)


@inline
def colors_of(
    sh0: np.ndarray,
    shN: np.ndarray,
    terms: int,
    first: int,
    count: int,
    mean: Vector,
    eye: np.ndarray,
    seen: Mask,
) -> Vector:
    """Of the `count` rows from `first` on, with zeros for those that are not `seen`."""
    basis, columns, zero = scratch(_SQUARE), scratch(_COLUMNS), spread(0.0)
    color = add(times(load_rows(sh0, first, count, 3), SH_C0), (0.5, 0.5, 0.5))
    if terms and bits(seen):
        _basis(_direction(mean, eye)[0], basis)
        _load_coefficients(shN, first, bits(seen), terms, columns)
        for k in range(terms):
            color = add(color, times(_coefficient(columns, k), _at(basis, k)))
    return where(seen, (maximum(zero, color[0]), maximum(zero, color[1]), maximum(zero, color[2])))


@inline
def add_row_gradients(
    d_shN: np.ndarray,
    terms: int,
    first: int,
    mean: Vector,
    eye: np.ndarray,
    d_color: Vector,
    lit: Mask,
    begun: Mask,
) -> None:
    """Add to the `lit` rows from `first` on. Those that are not `begun` count as zero, and are not read."""
    basis, channels, width = scratch(_SQUARE), scratch(_CHANNELS), 3 * d_shN.shape[1]
    _basis(_direction(mean, eye)[0], basis)
    for k in range(terms, LANES):
        store(basis, k * LANES, spread(0.0))
    transpose(basis, 0)
    for channel in range(3):
        store(channels, channel * LANES, d_color[channel])
    left, earlier = bits(lit), np.int64(bits(begun))
    while left:
        j, left = np.int64(trailing_zeros(left)), left & (left - np.uint64(1))
        own = _at(basis, j)
        a, b, c = interleaved(own * channels[j], own * channels[LANES + j], own * channels[2 * LANES + j])
        if earlier >> j & 1:
            a, b, c = add((a, b, c), load_row(d_shN, (first + j) * width, width))
        store_row(d_shN, (first + j) * width, width, (a, b, c))


@kernel
def shade(counter: np.ndarray, lighting: Lighting, terms: int, radii: np.ndarray, colors: np.ndarray) -> None:
    """Fill `colors` [C, N, 3] from the first `terms` rows of `shN`, with zeros for culled Gaussians."""
    (means, eyes, sh0, shN), n = lighting, len(lighting.means)
    for task in tasks(counter, task_count(n)):
        for i in groups(task, n):
            count = min(LANES, n - i)
            for c in range(len(eyes)):
                seen = from_int_bits(load_rows(radii, c * n + i, count, 2)[0]) > 0.0
                mean = load_rows(means, i, count, 3)
                store_rows(
                    colors, c * n + i, count, colors_of(sh0, shN, terms, i, count, mean, eyes[c], seen)
                )


@kernel
def shade_backward(
    counter: np.ndarray, lighting: Lighting, terms: int, colors: np.ndarray, d_colors: np.ndarray, d: Lighting
) -> None:
    """Fill the Gaussians' gradients in `d`, and add to those of the eyes."""
    (means, eyes, _, shN), (d_means, d_eyes, d_sh0, d_shN) = lighting, d
    n, stride, zero = len(means), shN.shape[1] * 3, spread(0.0)
    basis, d_basis, columns, d_columns = (
        scratch(_SQUARE),
        scratch(_SQUARE),
        scratch(_COLUMNS),
        scratch(_COLUMNS),
    )
    for k in range(LANES):
        store(d_basis, k * LANES, zero)
    for task in tasks(counter, task_count(n)):
        for i in groups(task, n):
            count = min(LANES, n - i)
            d_mean = d_constant = zero, zero, zero
            for k in range(3 * LANES):
                store(d_columns, k * LANES, zero)
            for c in range(len(eyes)):
                r, g, b = load_rows(colors, c * n + i, count, 3)
                d_r, d_g, d_b = load_rows(d_colors, c * n + i, count, 3)
                d_color = select(r > 0.0, d_r, 0.0), select(g > 0.0, d_g, 0.0), select(b > 0.0, d_b, 0.0)
                d_constant = add(d_constant, times(d_color, SH_C0))
                lit = abs(d_color[0]) + abs(d_color[1]) + abs(d_color[2]) > 0.0
                if terms == 0 or bits(lit) == 0:
                    continue
                direction, inverse_length = _direction(load_rows(means, i, count, 3), eyes[c])
                direction = where(lit, direction)
                _basis(direction, basis)
                _load_coefficients(shN, i, bits(lit), terms, columns)
                for k in range(terms):
                    store(d_basis, k * LANES, dot(_coefficient(columns, k), d_color))
                    d_coefficient = add(_coefficient(d_columns, k), times(d_color, _at(basis, k)))
                    for channel in range(3):
                        store(d_columns, (3 * k + channel) * LANES, d_coefficient[channel])
                d_direction = _direction_gradient(direction, d_basis)
                across = add(d_direction, times(direction, -dot(direction, d_direction)))
                d_ray = where(lit, times(across, inverse_length))
                d_mean = add(d_mean, d_ray)
                if d_eyes.size:
                    store(d_eyes[task, c], 0, load(d_eyes[task, c], 0) - totals(d_ray))
            store_rows(d_means, i, count, d_mean)
            store_rows(d_sh0, i, count, d_constant)
            for first in range(0, 3 * terms, LANES):
                transpose(d_columns, first * LANES)
            for j in range(count):
                for first in range(0, stride, LANES):
                    values = _at(d_columns, first + j) if first < 3 * terms else zero
                    # What spills over the end of a row, the group's next rows replace.
                    store_some(d_shN, (i + j) * stride + first, (count - j) * stride - first, values)

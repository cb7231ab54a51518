"""The formulas of `cpu/ellipse.py` on a GPU, a Gaussian a thread. Triton 3.0 has no tuples to hold a vector.

The blend takes an ellipse as a `form` of three numbers, which keeps a needle's length apart from its width:

    log2 (alpha / opacity) = -(narrow * (dx + shear * dy))^2 - (flat * dy)^2

The gradient of a form is always that of ln(narrow), shear and ln(flat).
"""

import math

import triton
import triton.language as tl

from splat_densify.render.cpu import constants

TO_LOG2 = tl.constexpr(0.5 / math.log(2))  # from the conic's quadratic form to -log2 alpha
MIN_LEVEL = tl.constexpr(math.log2(constants.MIN_ALPHA))
MIN_ALPHA, MAX_EXTENT = tl.constexpr(constants.MIN_ALPHA), tl.constexpr(constants.MAX_EXTENT)
MARGIN = tl.constexpr(constants.FRUSTUM_MARGIN / 2)
MAX_RADIUS, LARGEST = tl.constexpr(2.0**30), tl.constexpr(3e38)


@triton.jit
def clamp(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(x, low), high)


@triton.jit
def triple(values: tl.tensor, mask: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(values, mask, 0.0), tl.load(values + 1, mask, 0.0), tl.load(values + 2, mask, 0.0)


@triton.jit
def store_two(values: tl.tensor, a: tl.tensor, b: tl.tensor, mask: tl.tensor) -> None:
    tl.store(values, a, mask)
    tl.store(values + 1, b, mask)


@triton.jit
def store_triple(values: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, mask: tl.tensor) -> None:
    tl.store(values, a, mask)
    tl.store(values + 1, b, mask)
    tl.store(values + 2, c, mask)


@triton.jit
def _row(viewmat: tl.tensor, ROW: tl.constexpr) -> tuple[tl.tensor, ...]:
    return tl.load(viewmat + 4 * ROW), tl.load(viewmat + 4 * ROW + 1), tl.load(viewmat + 4 * ROW + 2)


@triton.jit
def _cross(
    a0: tl.tensor, a1: tl.tensor, a2: tl.tensor, b0: tl.tensor, b1: tl.tensor, b2: tl.tensor
) -> tuple[tl.tensor, ...]:
    return a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0


@triton.jit
def _turned(
    v0: tl.tensor, v1: tl.tensor, v2: tl.tensor, w: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor
) -> tuple[tl.tensor, ...]:
    """By a unit quaternion. With -w, it turns back."""
    c0, c1, c2 = _cross(2 * x, 2 * y, 2 * z, v0, v1, v2)
    d0, d1, d2 = _cross(x, y, z, c0, c1, c2)
    return v0 + w * c0 + d0, v1 + w * c1 + d1, v2 + w * c2 + d2


@triton.jit
def unit_quat(quat: tl.tensor, mask: tl.tensor) -> tuple[tl.tensor, ...]:
    """And 1 / its length."""
    w = tl.load(quat, mask, 1.0)
    x, y, z = triple(quat + 1, mask)
    inverse = tl.rsqrt(tl.maximum(w * w + x * x + y * y + z * z, 1e-24))
    return w * inverse, x * inverse, y * inverse, z * inverse, inverse


@triton.jit
def depth_of(viewmat: tl.tensor, m0: tl.tensor, m1: tl.tensor, m2: tl.tensor) -> tl.tensor:
    f0, f1, f2 = _row(viewmat, 2)
    return f0 * m0 + f1 * m1 + f2 * m2 + tl.load(viewmat + 11)


@triton.jit
def on_axis(
    viewmat: tl.tensor, K: tl.tensor, size: tl.tensor, m0: tl.tensor, m1: tl.tensor, m2: tl.tensor,
    nearness: tl.tensor, AXIS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """A point's pixel along one axis, the same held near the view, and the row of the Jacobian there."""
    r0, r1, r2 = _row(viewmat, AXIS)
    f0, f1, f2 = _row(viewmat, 2)
    focal, centre = tl.load(K + 4 * AXIS), tl.load(K + 3 * AXIS + 2)
    gain = focal * nearness
    pixel = (r0 * m0 + r1 * m1 + r2 * m2 + tl.load(viewmat + 4 * AXIS + 3)) * gain + centre
    held = clamp(pixel, size * -MARGIN, size * (1 + MARGIN))
    lean = (held - centre) * nearness
    return pixel, held, gain * r0 - lean * f0, gain * r1 - lean * f1, gain * r2 - lean * f2


@triton.jit
def may_reach(
    pixel: tl.tensor, size: tl.tensor, j0: tl.tensor, j1: tl.tensor, j2: tl.tensor, longest: tl.tensor,
    blur: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Whether a ball with the Gaussian's `longest` scale would reach the picture along one axis."""
    beyond = tl.maximum(tl.maximum(-pixel, pixel - size) - 2, 0.0) * (0.99 / MAX_EXTENT)
    return beyond * beyond <= longest * longest * (j0 * j0 + j1 * j1 + j2 * j2) + blur


@triton.jit
def _covariance(
    a0: tl.tensor, a1: tl.tensor, a2: tl.tensor, b0: tl.tensor, b1: tl.tensor, b2: tl.tensor, blur: tl.tensor
) -> tuple[tl.tensor, ...]:
    """xx, xy, yy and the determinant, all blurred, and the determinant without the blur."""
    xx, yy = a0 * a0 + a1 * a1 + a2 * a2, b0 * b0 + b1 * b1 + b2 * b2
    n0, n1, n2 = _cross(a0, a1, a2, b0, b1, b2)
    sharp = n0 * n0 + n1 * n1 + n2 * n2
    return xx + blur, a0 * b0 + a1 * b1 + a2 * b2, yy + blur, sharp + blur * (xx + yy + blur), sharp


@triton.jit
def ellipse_of(
    j0: tl.tensor, j1: tl.tensor, j2: tl.tensor, k0: tl.tensor, k1: tl.tensor, k2: tl.tensor,
    s0: tl.tensor, s1: tl.tensor, s2: tl.tensor, quat: tl.tensor, mask: tl.tensor, blur: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """From the Jacobian's rows: whether it is sound, its two variances, its form and its compensation."""
    w, x, y, z, _ = unit_quat(quat, mask)
    j0, j1, j2 = _turned(j0, j1, j2, -w, x, y, z)
    k0, k1, k2 = _turned(k0, k1, k2, -w, x, y, z)
    xx, xy, yy, det, sharp = _covariance(j0 * s0, j1 * s1, j2 * s2, k0 * s0, k1 * s1, k2 * s2, blur)
    narrow, flat = tl.sqrt(yy * TO_LOG2 / det), tl.rsqrt(yy * (1 / TO_LOG2))
    return mask & (det > 0) & (det < LARGEST), xx, yy, narrow, -xy / yy, flat, tl.sqrt(sharp / det)


@triton.jit
def radii_of(
    sound: tl.tensor, u: tl.tensor, v: tl.tensor, xx: tl.tensor, yy: tl.tensor, opacity: tl.tensor,
    width: tl.tensor, height: tl.tensor, radius_clip: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Whether the splat is seen, and its radii, which are else zero."""
    extent = tl.minimum(
        tl.maximum(tl.log2(opacity) - MIN_LEVEL, 0.0) * (1 / TO_LOG2), MAX_EXTENT * MAX_EXTENT
    )
    rx = tl.minimum(tl.ceil(tl.sqrt(extent * xx)), MAX_RADIUS)
    ry = tl.minimum(tl.ceil(tl.sqrt(extent * yy)), MAX_RADIUS)
    seen = sound & (opacity > MIN_ALPHA) & (opacity < LARGEST) & (tl.maximum(rx, ry) > radius_clip)
    seen = seen & (u + rx > 0) & (u - rx < width) & (v + ry > 0) & (v - ry < height)
    return seen, tl.where(seen, rx, 0.0), tl.where(seen, ry, 0.0)


@triton.jit
def shape_gradient(
    j0: tl.tensor, j1: tl.tensor, j2: tl.tensor, k0: tl.tensor, k1: tl.tensor, k2: tl.tensor,
    s0: tl.tensor, s1: tl.tensor, s2: tl.tensor, quat: tl.tensor, mask: tl.tensor, blur: tl.tensor,
    d_narrow: tl.tensor, d_shear: tl.tensor, d_flat: tl.tensor, d_compensation: tl.tensor,
    ANTIALIASED: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The backward pass of `ellipse_of`: the gradients of j, k, the scales and the quaternion."""
    w, x, y, z, inverse = unit_quat(quat, mask)
    j0, j1, j2 = _turned(j0, j1, j2, -w, x, y, z)
    k0, k1, k2 = _turned(k0, k1, k2, -w, x, y, z)
    a0, a1, a2, b0, b1, b2 = j0 * s0, j1 * s1, j2 * s2, k0 * s0, k1 * s1, k2 * s2
    _, xy, yy, det, sharp = _covariance(a0, a1, a2, b0, b1, b2, blur)
    rest, compensation = 1 / yy, tl.sqrt(sharp / det)
    if ANTIALIASED:
        d_narrow += d_compensation * compensation
        d_flat += d_compensation * compensation
    shear, by_width, by_height, by_xy = -xy * rest, -d_narrow * yy / det, -d_flat * rest, -d_shear * rest
    r0, r1, r2 = a0 + shear * b0, a1 + shear * b1, a2 + shear * b2
    p0, p1, p2 = r0 * by_width + b0 * by_xy, r1 * by_width + b1 * by_xy, r2 * by_width + b2 * by_xy  # of a
    q0 = p0 * shear + r0 * by_xy + b0 * by_height  # of b
    q1 = p1 * shear + r1 * by_xy + b1 * by_height
    q2 = p2 * shear + r2 * by_xy + b2 * by_height
    if ANTIALIASED:
        gain = d_compensation / ((compensation + 1e-6) * det)
        n0, n1, n2 = _cross(a0, a1, a2, b0, b1, b2)
        r0, r1, r2 = _cross(b0, b1, b2, n0, n1, n2)
        n0, n1, n2 = _cross(n0, n1, n2, a0, a1, a2)
        p0, p1, p2 = p0 + gain * r0, p1 + gain * r1, p2 + gain * r2
        q0, q1, q2 = q0 + gain * n0, q1 + gain * n1, q2 + gain * n2
    d_s0, d_s1, d_s2 = p0 * j0 + q0 * k0, p1 * j1 + q1 * k1, p2 * j2 + q2 * k2
    p0, p1, p2, q0, q1, q2 = p0 * s0, p1 * s1, p2 * s2, q0 * s0, q1 * s1, q2 * s2

    # The quaternion's gradient is 2 quat * (0, torque) / its length, with the torque about its own axes.
    t0, t1, t2 = _cross(p0, p1, p2, j0, j1, j2)
    r0, r1, r2 = _cross(q0, q1, q2, k0, k1, k2)
    t0, t1, t2 = 2 * inverse * (t0 + r0), 2 * inverse * (t1 + r1), 2 * inverse * (t2 + r2)
    r0, r1, r2 = _cross(x, y, z, t0, t1, t2)
    p0, p1, p2 = _turned(p0, p1, p2, w, x, y, z)
    q0, q1, q2 = _turned(q0, q1, q2, w, x, y, z)
    d_w = -(x * t0 + y * t1 + z * t2)
    return p0, p1, p2, q0, q1, q2, d_s0, d_s1, d_s2, d_w, w * t0 + r0, w * t1 + r1, w * t2 + r2


@triton.jit
def _store_view_row(
    d_row: tl.tensor, d0: tl.tensor, d1: tl.tensor, d2: tl.tensor, d_shift: tl.tensor,
    m0: tl.tensor, m1: tl.tensor, m2: tl.tensor, mask: tl.tensor,
) -> None:  # fmt: skip
    tl.store(d_row, tl.sum(tl.where(mask, d0 + d_shift * m0, 0.0)))
    tl.store(d_row + 1, tl.sum(tl.where(mask, d1 + d_shift * m1, 0.0)))
    tl.store(d_row + 2, tl.sum(tl.where(mask, d2 + d_shift * m2, 0.0)))
    tl.store(d_row + 3, tl.sum(tl.where(mask, d_shift, 0.0)))


@triton.jit
def gaussian_gradient(
    viewmat: tl.tensor, K: tl.tensor, width: tl.tensor, height: tl.tensor, blur: tl.tensor,
    m0: tl.tensor, m1: tl.tensor, m2: tl.tensor, s0: tl.tensor, s1: tl.tensor, s2: tl.tensor, quat: tl.tensor,
    mask: tl.tensor, d_u: tl.tensor, d_v: tl.tensor, d_depth: tl.tensor, d_narrow: tl.tensor,
    d_shear: tl.tensor, d_flat: tl.tensor, d_compensation: tl.tensor, d_view: tl.tensor,
    ANTIALIASED: tl.constexpr, POSED: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Those of the mean, the scales and the quaternion. If `POSED`, `d_view` gets this program's share."""
    nearness = 1 / tl.where(mask, depth_of(viewmat, m0, m1, m2), 1.0)
    u, held_u, j0, j1, j2 = on_axis(viewmat, K, width, m0, m1, m2, nearness, 0)
    v, held_v, k0, k1, k2 = on_axis(viewmat, K, height, m0, m1, m2, nearness, 1)
    p0, p1, p2, q0, q1, q2, d_s0, d_s1, d_s2, d_w, d_x, d_y, d_z = shape_gradient(
        j0, j1, j2, k0, k1, k2, s0, s1, s2, quat, mask, blur, d_narrow, d_shear, d_flat, d_compensation,
        ANTIALIASED,
    )  # fmt: skip
    r0, r1, r2 = _row(viewmat, 0)
    e0, e1, e2 = _row(viewmat, 1)
    f0, f1, f2 = _row(viewmat, 2)
    gain_u, gain_v, cx, cy = tl.load(K) * nearness, tl.load(K + 4) * nearness, tl.load(K + 2), tl.load(K + 5)
    d_u -= tl.where(u == held_u, (p0 * f0 + p1 * f1 + p2 * f2) * nearness, 0.0)
    d_v -= tl.where(v == held_v, (q0 * f0 + q1 * f1 + q2 * f2) * nearness, 0.0)
    shrink = d_u * (u - cx) + d_v * (v - cy) + p0 * j0 + p1 * j1 + p2 * j2 + q0 * k0 + q1 * k1 + q2 * k2
    right, down, ahead = d_u * gain_u, d_v * gain_v, d_depth - shrink * nearness
    if POSED:
        own, lean_u, lean_v = (
            d_view + 16 * tl.program_id(0),
            (cx - held_u) * nearness,
            (cy - held_v) * nearness,
        )
        _store_view_row(own, p0 * gain_u, p1 * gain_u, p2 * gain_u, right, m0, m1, m2, mask)
        _store_view_row(own + 4, q0 * gain_v, q1 * gain_v, q2 * gain_v, down, m0, m1, m2, mask)
        p0, p1, p2 = p0 * lean_u + q0 * lean_v, p1 * lean_u + q1 * lean_v, p2 * lean_u + q2 * lean_v
        _store_view_row(own + 8, p0, p1, p2, ahead, m0, m1, m2, mask)
    d_m0 = r0 * right + e0 * down + f0 * ahead
    d_m1 = r1 * right + e1 * down + f1 * ahead
    d_m2 = r2 * right + e2 * down + f2 * ahead
    return d_m0, d_m1, d_m2, d_s0, d_s1, d_s2, d_w, d_x, d_y, d_z

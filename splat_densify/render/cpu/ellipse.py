"""The screen ellipse of a 3D Gaussian, and its gradient (EWA splatting, Zwicker et al. 2001), in lanes.

With R the Gaussian's rotation, S its scales and J the Jacobian of the pinhole projection with respect to
world position, the rows `a` and `b` of J R S give the screen covariance [[a.a, a.b], [a.b, b.b]].

Its inverse, the conic, goes to the blend as a `form`: the three numbers of the sum of squares

    steep * (dx + shear * dy)^2 + rest * dy^2

A needle's length shows in the conic's own entries only as a difference between them, and in their gradients
as a difference of differences, which float32 loses. In the form it has a number of its own.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from splat_densify.kernels.jit import inline
from splat_densify.kernels.memory import load, store
from splat_densify.kernels.simd import (
    Lanes,
    Mask,
    ceil,
    clamp,
    log2,
    maximum,
    minimum,
    select,
    sqrt,
    to_int_bits,
)
from splat_densify.kernels.tally import totals
from splat_densify.render.cpu.constants import FRUSTUM_MARGIN, MAX_EXTENT, MIN_ALPHA
from splat_densify.render.cpu.vectors import (
    Matrix,
    Vector,
    add,
    apply,
    apply_transposed,
    cross,
    dot,
    hadamard,
    mix,
    times,
    where,
)

_MAX_RADIUS = 2.0**30  # fits an int32
_LARGEST = float(np.finfo(np.float32).max)


class Frustum(NamedTuple):
    width: int
    height: int
    blur: float
    near: float
    far: float = 1e10
    radius_clip: float = 0.0
    antialiased: bool = False


class Camera(NamedTuple):
    rotation: Matrix
    translation: Vector
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int


class OnScreen(NamedTuple):
    """All but `seen` are zero for the Gaussians that are not."""

    seen: Mask
    radii: Any
    centre: Any
    depth: Lanes
    form: Vector


class Ellipse(NamedTuple):
    """A projected Gaussian, with what the backward pass needs again."""

    x: Lanes  # x / z, in the camera's frame
    y: Lanes
    z: Lanes
    near_x: Lanes  # x / z, held near the view
    near_y: Lanes
    jacobian_x: Vector
    jacobian_y: Vector
    a: Vector
    b: Vector
    xx: Lanes  # the covariance, blurred
    xy: Lanes
    yy: Lanes
    det: Lanes
    compensation: Lanes  # the share of its opacity that antialiasing leaves


@inline
def camera_of(view: np.ndarray, K: np.ndarray, frustum: Frustum) -> Camera:
    rotation = (
        (view[0, 0], view[0, 1], view[0, 2]),
        (view[1, 0], view[1, 1], view[1, 2]),
        (view[2, 0], view[2, 1], view[2, 2]),
    )
    translation = view[0, 3], view[1, 3], view[2, 3]
    return Camera(rotation, translation, K[0, 0], K[1, 1], K[0, 2], K[1, 2], frustum.width, frustum.height)


@inline
def normalise(quat: Any) -> Any:
    w, x, y, z = quat
    inverse = 1.0 / maximum(sqrt(w * w + x * x + y * y + z * z), 1e-12)
    return (w * inverse, x * inverse, y * inverse, z * inverse), inverse


@inline
def rotation_of(unit: Any) -> Matrix:
    w, x, y, z = unit
    return (
        (1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y - w * z), 2.0 * (x * z + w * y)),
        (2.0 * (x * y + w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z - w * x)),
        (2.0 * (x * z - w * y), 2.0 * (y * z + w * x), 1.0 - 2.0 * (x * x + y * y)),
    )


@inline
def _quat_gradient(unit: Any, inverse_norm: Lanes, g: Matrix) -> Any:
    """From the gradient `g` of the rotation matrix to that of the unnormalised quaternion."""
    w, x, y, z = unit
    twist = g[2][1] - g[1][2], g[0][2] - g[2][0], g[1][0] - g[0][1]
    xy, xz, yz = g[0][1] + g[1][0], g[0][2] + g[2][0], g[1][2] + g[2][1]
    dw = dot(twist, (x, y, z))
    dx = w * twist[0] + y * xy + z * xz - 2.0 * x * (g[1][1] + g[2][2])
    dy = w * twist[1] + x * xy + z * yz - 2.0 * y * (g[0][0] + g[2][2])
    dz = w * twist[2] + x * xz + y * yz - 2.0 * z * (g[0][0] + g[1][1])
    along, k = w * dw + x * dx + y * dy + z * dz, 2.0 * inverse_norm
    return (dw - along * w) * k, (dx - along * x) * k, (dy - along * y) * k, (dz - along * z) * k


@inline
def _near_view(slope: Lanes, focal: float, centre: float, size: int) -> Lanes:
    margin = FRUSTUM_MARGIN * 0.5 * size
    return clamp(slope, -(centre + margin) / focal, (size - centre + margin) / focal)


@inline
def ellipse_of(camera: Camera, mean: Vector, rotation: Matrix, scale: Vector, blur: float) -> Ellipse:
    x, y, z = add(apply(camera.rotation, mean), camera.translation)
    inverse_z = 1.0 / z
    x, y = x * inverse_z, y * inverse_z
    near_x = _near_view(x, camera.fx, camera.cx, camera.width)
    near_y = _near_view(y, camera.fy, camera.cy, camera.height)
    right, down, forward = camera.rotation
    jacobian_x = times(add(right, times(forward, -near_x)), camera.fx * inverse_z)
    jacobian_y = times(add(down, times(forward, -near_y)), camera.fy * inverse_z)
    a = hadamard(apply_transposed(rotation, jacobian_x), scale)
    b = hadamard(apply_transposed(rotation, jacobian_y), scale)
    xx, xy, yy = dot(a, a), dot(a, b), dot(b, b)
    normal = cross(a, b)
    sharp_det = dot(normal, normal)  # xx yy - xy^2, without the cancellation that ruins it for needles
    det = sharp_det + blur * (xx + yy + blur)
    compensation = sqrt(sharp_det / det)
    return Ellipse(
        x, y, z, near_x, near_y, jacobian_x, jacobian_y, a, b, xx + blur, xy, yy + blur, det, compensation
    )


@inline
def in_frame(camera: Camera, x: Lanes, y: Lanes, rx: Lanes, ry: Lanes) -> Mask:
    """Whether a box around the pixel (x, y) overlaps the picture."""
    return (x + rx > 0.0) & (x - rx < camera.width) & (y + ry > 0.0) & (y - ry < camera.height)


@inline
def _form(e: Ellipse) -> Vector:
    rest = 1.0 / e.yy
    return e.yy / e.det, -e.xy * rest, rest


@inline
def conic_of(form: Vector) -> Vector:
    steep, shear, rest = form
    return steep, steep * shear, steep * shear * shear + rest


@inline
def on_screen(camera: Camera, e: Ellipse, opacity: Lanes, frustum: Frustum) -> OnScreen:
    extent = minimum(sqrt(2 * math.log(2) * maximum(log2(opacity / MIN_ALPHA), 0.0)), MAX_EXTENT)
    rx = minimum(ceil(extent * sqrt(e.xx)), _MAX_RADIUS)
    ry = minimum(ceil(extent * sqrt(e.yy)), _MAX_RADIUS)
    u, v = e.x * camera.fx + camera.cx, e.y * camera.fy + camera.cy
    seen = (e.z >= frustum.near) & (e.z <= frustum.far) & (e.det > 0.0) & (e.det < _LARGEST)
    seen = seen & (opacity >= MIN_ALPHA) & (opacity < _LARGEST) & (maximum(rx, ry) > frustum.radius_clip)
    seen = seen & in_frame(camera, u, v, rx, ry)
    radii = to_int_bits(select(seen, rx, 0.0)), to_int_bits(select(seen, ry, 0.0))
    u, v, depth = where(seen, (u, v, e.z))
    return OnScreen(seen, radii, (u, v), depth, where(seen, _form(e)))


@inline
def may_be_seen(camera: Camera, mean: Vector, longest: Lanes, frustum: Frustum) -> Mask:
    """All that `on_screen` would see, and a few more, from the position and the longest scale alone."""
    x, y, z = add(apply(camera.rotation, mean), camera.translation)
    inverse_z = 1.0 / z
    x, y, reach = x * inverse_z, y * inverse_z, MAX_EXTENT * longest * inverse_z
    near_x = _near_view(x, camera.fx, camera.cx, camera.width)
    near_y = _near_view(y, camera.fy, camera.cy, camera.height)
    margin = MAX_EXTENT * math.sqrt(frustum.blur) + 2.0
    rx = reach * camera.fx * sqrt(1.0 + near_x * near_x) + margin
    ry = reach * camera.fy * sqrt(1.0 + near_y * near_y) + margin
    u, v = x * camera.fx + camera.cx, y * camera.fy + camera.cy
    return (z >= frustum.near) & in_frame(camera, u, v, rx, ry)


@inline
def _rows_gradient(e: Ellipse, d_form: Vector, d_compensation: Lanes | None) -> tuple[Vector, Vector]:
    """The gradients of `a` and `b`.

    With r = a + shear b, 1 / steep = r.r + blur (1 + shear^2), at the shear which makes that least. The
    compensation is |a x b| sqrt(steep rest).
    """
    steep, shear, rest = _form(e)
    d_width, d_height = -steep * d_form[0] * steep, -rest * d_form[2] * rest  # of 1 / steep and 1 / rest
    if d_compensation is not None:
        half = 0.5 * d_compensation * e.compensation
        d_width, d_height = d_width - half * steep, d_height - half * rest
    r, d_xy = add(e.a, times(e.b, shear)), -d_form[1] * rest
    d_a = mix(r, 2.0 * d_width, e.b, d_xy)
    d_b = add(times(d_a, shear), mix(r, d_xy, e.b, 2.0 * d_height))
    if d_compensation is not None:
        d_normal = times(cross(e.a, e.b), d_compensation / ((e.compensation + 1e-6) * e.det))
        d_a, d_b = add(d_a, cross(e.b, d_normal)), add(d_b, cross(d_normal, e.a))
    return d_a, d_b


@inline
def ellipse_gradient(
    camera: Camera, gaussian: Any, blur: float, seen: Mask, d_outputs: Any, d_view: np.ndarray
) -> Any:
    """From the gradients of centre, depth, form and compensation (or None) to those of mean, quat and scale.

    That of the view matrix is added to `d_view` [4, 4], unless it is empty.
    """
    (mean, quat, scale), ((d_u, d_v), d_depth, d_form, d_compensation) = gaussian, d_outputs
    unit, inverse_norm = normalise(quat)
    rotation = rotation_of(unit)
    e = ellipse_of(camera, mean, rotation, scale, blur)
    d_a, d_b = _rows_gradient(e, d_form, d_compensation)
    d_scale = add(
        hadamard(d_a, apply_transposed(rotation, e.jacobian_x)),
        hadamard(d_b, apply_transposed(rotation, e.jacobian_y)),
    )
    d_a, d_b = hadamard(d_a, scale), hadamard(d_b, scale)
    d_rotation = (
        mix(d_a, e.jacobian_x[0], d_b, e.jacobian_y[0]),
        mix(d_a, e.jacobian_x[1], d_b, e.jacobian_y[1]),
        mix(d_a, e.jacobian_x[2], d_b, e.jacobian_y[2]),
    )
    d_quat = _quat_gradient(unit, inverse_norm, d_rotation)

    d_jacobian_x, d_jacobian_y = apply(rotation, d_a), apply(rotation, d_b)
    inverse_z, forward = 1.0 / e.z, camera.rotation[2]
    d_right = times(d_jacobian_x, camera.fx * inverse_z)
    d_down = times(d_jacobian_y, camera.fy * inverse_z)
    d_x = d_u * camera.fx - select(e.x == e.near_x, dot(d_right, forward), 0.0)
    d_y = d_v * camera.fy - select(e.y == e.near_y, dot(d_down, forward), 0.0)
    shrink = d_x * e.x + d_y * e.y + dot(d_jacobian_x, e.jacobian_x) + dot(d_jacobian_y, e.jacobian_y)
    d_point = where(seen, (d_x * inverse_z, d_y * inverse_z, d_depth - shrink * inverse_z))
    if d_view.size:
        d_forward = mix(d_right, -e.near_x, d_down, -e.near_y)
        first = (*where(seen, add(d_right, times(mean, d_point[0]))), d_point[0])
        second = (*where(seen, add(d_down, times(mean, d_point[1]))), d_point[1])
        third = (*where(seen, add(d_forward, times(mean, d_point[2]))), d_point[2])
        store(d_view, 0, load(d_view, 0) + totals(first + second + third))
    d_quat = (select(seen, d_quat[0], 0.0), *where(seen, d_quat[1:]))
    return apply_transposed(camera.rotation, d_point), d_quat, where(seen, d_scale)

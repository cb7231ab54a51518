"""The demo's ray tracer: what each ray hits, and how much light arrives there.

Solids are signed distance functions standing on the floor z = 0, found by sphere tracing (Hart, 1996). Soft
shadows and ambient occlusion come from those distances, as Inigo Quilez describes, and so have no noise.
"""

import math
from typing import Any

import numpy as np

from splat_densify.kernels.jit import inline, kernel

BALL, RING, BLOCK, VASE = range(4)
FLOOR = -1  # in place of a solid's index
# A solid fits the ball of `radius` about `center`. `turn` is the cosine and sine of its angle about z.
SOLID = np.dtype([("shape", "i8"), ("center", "f8", 3), ("radius", "f8"), ("turn", "f8", 2)])

_Vector = tuple[float, float, float]
_PENUMBRA = 0.13  # the sun's angular radius
_HORIZON = 50.0


@inline
def _along(point: _Vector, direction: _Vector, length: float) -> _Vector:
    x, y, z = point
    return x + direction[0] * length, y + direction[1] * length, z + direction[2] * length


@inline
def _dot(a: _Vector, b: _Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _from_center(solid: Any, point: _Vector) -> _Vector:
    return point[0] - solid.center[0], point[1] - solid.center[1], point[2] - solid.center[2]


@inline
def _length(a: float, b: float, c: float) -> float:
    return math.sqrt(a * a + b * b + c * c)


@inline
def _smooth_min(a: float, b: float, width: float) -> float:
    return min(a, b) - max(width - abs(a - b), 0.0) ** 2 / (4 * width)


@inline
def _unit_distance(shape: int, x: float, y: float, z: float) -> float:
    """The distance to a shape that fits the unit ball."""
    if shape == BALL:
        return _length(x, y, z) - 1
    if shape == BLOCK:
        x, y, z = abs(x) - 0.52, abs(y) - 0.52, abs(z) - 0.52
        return _length(max(x, 0.0), max(y, 0.0), max(z, 0.0)) + min(max(x, y, z), 0.0) - 0.08
    across = _length(x, y, 0.0)
    if shape == RING:
        return _length(across - 0.7, z, 0.0) - 0.3
    belly = _length(across, max(abs(z + 0.3) - 0.06, 0.0), 0.0) - 0.6
    neck = max(across - 0.17, abs(z - 0.4) - 0.44)
    lip = _length(across - 0.24, z - 0.86, 0.0) - 0.045
    body = _smooth_min(_smooth_min(belly, neck, 0.3), lip, 0.15)
    mouth = _length(across, min(z - 0.6, 0.0), 0.0) - 0.14
    return -_smooth_min(-body, mouth, 0.04)


@kernel
def _distance(solid: Any, point: _Vector) -> float:
    x, y, z = _from_center(solid, point)
    cos, sin, shrink = solid.turn[0], solid.turn[1], 1 / solid.radius
    x, y = cos * x + sin * y, cos * y - sin * x
    return solid.radius * _unit_distance(solid.shape, x * shrink, y * shrink, z * shrink)


@inline
def _span(solid: Any, origin: _Vector, direction: _Vector, spread: float) -> tuple[float, float]:
    """Where a cone about the ray passes through the solid's bounding ball. Empty if it misses."""
    offset = _from_center(solid, origin)
    middle = -_dot(offset, direction)
    square = (solid.radius + spread * max(middle, 0.0)) ** 2 + middle**2 - _dot(offset, offset)
    if square <= 0:
        return 0.0, 0.0
    return middle - math.sqrt(square), middle + math.sqrt(square)


@inline
def _first_hit(solids: Any, origin: _Vector, direction: _Vector) -> tuple[int, float]:
    hit, nearest = FLOOR, origin[2] / max(-direction[2], origin[2] / _HORIZON)
    for index in range(len(solids)):
        at, end = _span(solids[index], origin, direction, 0.0)
        while 0 < at < min(end, nearest):
            gap = _distance(solids[index], _along(origin, direction, at))
            if gap < 1e-3:
                hit, nearest = index, at
            at += max(gap, 1e-3)
    return hit, nearest


@inline
def _normal(solid: Any, point: _Vector) -> _Vector:
    x, y, z = point
    here = _distance(solid, point)
    dx = _distance(solid, (x + 1e-5, y, z)) - here
    dy = _distance(solid, (x, y + 1e-5, z)) - here
    dz = _distance(solid, (x, y, z + 1e-5)) - here
    length = max(_length(dx, dy, dz), 1e-12)
    return dx / length, dy / length, dz / length


@inline
def _sunlight(solids: Any, point: _Vector, sun: _Vector) -> float:
    """The share of the sun in view, from the smallest angle by which a ray towards it clears each solid."""
    light = 1.0
    for index in range(len(solids)):
        start, end = _span(solids[index], point, sun, _PENUMBRA)
        at, clearance = max(start, 0.01), 1.0
        while at < end and clearance > -1:
            gap = _distance(solids[index], _along(point, sun, at))
            clearance = min(clearance, gap / (_PENUMBRA * at))
            at += max(abs(gap), 0.02)
        clearance = max(clearance, -1.0)
        light *= (1 + clearance) ** 2 * (2 - clearance) / 4
    return light


@inline
def _skylight(solids: Any, point: _Vector, normal: _Vector, own: int) -> float:
    """The share of the sky in view: each other solid hides about what a ball at its distance would."""
    light = 1.0
    for index in range(len(solids)):
        solid = solids[index]
        offset = _from_center(solid, point)
        square = _dot(offset, offset)
        if index != own and square < 16 * solid.radius**2:
            size = 0.7 * solid.radius
            facing = min(max(0.25 - _dot(offset, normal) / math.sqrt(square), 0.0), 1.0)
            fade = 1 - square / (16 * solid.radius**2)
            light *= 1 - fade * facing * (size / (size + max(_distance(solid, point), 0.0))) ** 2
    return light


@kernel
def trace(
    solids: Any, eye: _Vector, sun: _Vector, rays: Any, hits: Any, points: Any, normals: Any, lights: Any
) -> None:
    """For unit `rays` [3, R], fill `hits` [R], `points`, `normals` [3, R] and `lights` [2, R]: sun, sky."""
    for ray in range(len(hits)):
        direction = np.float64(rays[0, ray]), np.float64(rays[1, ray]), np.float64(rays[2, ray])
        hit, depth = _first_hit(solids, eye, direction)
        point = _along(eye, direction, depth)
        normal = (0.0, 0.0, 1.0) if hit == FLOOR else _normal(solids[hit], point)
        hits[ray] = hit
        for axis in range(3):
            points[axis, ray], normals[axis, ray] = point[axis], normal[axis]
        if ray % 2 and hits[ray - 1] == hit:  # light varies slowly, so a pixel's neighbouring rays share it
            lights[0, ray], lights[1, ray] = lights[0, ray - 1], lights[1, ray - 1]
        else:
            lit = _dot(normal, sun) > 0
            lights[0, ray] = _sunlight(solids, _along(point, normal, 0.005), sun) if lit else 0.0
            lights[1, ray] = _skylight(solids, point, normal, hit)

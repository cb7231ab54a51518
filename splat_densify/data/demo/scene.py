"""The demo's still life: toys and a vase on a tiled floor, in a pool of light that fades to black.

Arrays have their three coordinates or channels first. A paint maps points of the unit shape to linear RGB.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from splat_densify.data.demo.tracer import BALL, BLOCK, RING, SOLID, VASE, trace

_Paint = Callable[[np.ndarray], np.ndarray]


def _color(code: str) -> np.ndarray:
    return (np.array(list(bytes.fromhex(code)), np.float32)[:, None] / 255) ** 2.2


_CREAM, _SAND, _SAGE, _CLAY = map(_color, ("f4ecdc", "dcc8a6", "6f9c9a", "c98a62"))
_RED, _ORANGE, _YELLOW, _GREEN = map(_color, ("e0453a", "f58a2e", "f7c843", "3fa56b"))
_TEAL, _BLUE, _COBALT, _PINK = map(_color, ("23a6b0", "3a7fd5", "1f3f9a", "f08aa6"))
_SUN = np.array([-0.55, -0.35, 0.76], np.float32) / math.hypot(-0.55, -0.35, 0.76)
_SUNLIGHT, _SKYLIGHT, _BOUNCE = 1.25 * _color("fff2dc"), 0.5 * _color("d8e6ff"), 0.4 * _color("f0dcc0")
_POOL = 1.5, 3.1  # the radii between which the light fades
_TILE, _TEXELS = 0.8, 256


def _over(ground: np.ndarray, ink: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.where(where, ink, ground)


def _porcelain(point: np.ndarray) -> np.ndarray:
    """Six flowers round the belly, between scalloped borders."""
    x, y, z = point
    angle = np.arctan2(y, x)
    u, v = (angle * (3 / math.pi) % 1 - 0.5) * 0.62, z + 0.24
    reach = np.sqrt(u * u + v * v)
    flower = (reach > 0.06) & (reach < 0.13 + 0.12 * np.abs(np.cos(4 * np.arctan2(v, u))))
    scallop = 0.07 * np.abs(np.sin(6 * angle))
    borders = (z < -0.62 + scallop) | ((z > 0.15 - scallop) & (z < 0.22)) | (np.abs(z - 0.72) < 0.04)
    flutes = (np.abs(z - 0.45) < 0.18) & (np.sin(10 * angle + 9 * z) > 0.2)
    glaze = _over(_CREAM, _COBALT, flower | borders | flutes)
    return _over(glaze, _YELLOW, (reach < 0.04) | (z > 0.83))


def _beach_ball(point: np.ndarray) -> np.ndarray:
    x, y, z = point
    y, z = 0.8 * y + 0.6 * z, 0.8 * z - 0.6 * y
    gores = np.hstack([_RED, _CREAM, _YELLOW, _CREAM, _TEAL, _CREAM, _ORANGE, _CREAM, _BLUE, _CREAM])
    gore = ((np.arctan2(y, x) / math.tau + 1) * 10).astype(int) % 10
    return _over(gores[:, gore], _RED, np.abs(z) > 0.97)


def _stripes(ground: np.ndarray, ink: np.ndarray, count: int, twist: float) -> _Paint:
    return lambda p: _over(ground, ink, np.sin(count * np.arctan2(p[1], p[0]) + twist * p[2]) > 0.55)


def _marble(ground: np.ndarray, vein: np.ndarray) -> _Paint:
    def paint(point: np.ndarray) -> np.ndarray:
        x, y, z = point
        swirl = np.sin(6 * z + 3 * x + 2.2 * np.sin(3 * y + 1.5 * np.sin(4 * x)))
        return ground + (vein - ground) * np.clip(2 * swirl - 0.4, 0, 1)

    return paint


def _toy_block(ink: np.ndarray) -> _Paint:
    """A frame and a diamond on each face."""

    def paint(point: np.ndarray) -> np.ndarray:
        sizes = np.abs(point)
        low, high = sizes.min(0), sizes.max(0)
        middle = sizes.sum(0) - low - high
        diamond = (low + middle < 0.38) & (low * low + middle * middle > 0.012)
        return _over(_CREAM, ink, (middle > 0.46) | diamond)

    return paint


class _Thing(NamedTuple):
    shape: int
    center: tuple[float, float, float]
    radius: float
    paint: _Paint
    turn: float = 0.0


_THINGS = (
    _Thing(VASE, (0.05, 0.25, 0.74), 0.85, _porcelain),
    _Thing(BALL, (1.0, -0.2, 0.38), 0.38, _beach_ball, 0.4),
    _Thing(RING, (-0.95, -0.15, 0.126), 0.42, _stripes(_TEAL, _CREAM, 10, 6)),
    _Thing(RING, (-0.95, -0.15, 0.345), 0.34, _stripes(_YELLOW, _ORANGE, 8, -6)),
    _Thing(RING, (-0.95, -0.15, 0.515), 0.26, _stripes(_RED, _CREAM, 6, 6)),
    _Thing(BALL, (-0.95, -0.15, 0.67), 0.15, _marble(_BLUE, _CREAM)),
    _Thing(BLOCK, (0.12, -0.85, 0.18), 0.3, _toy_block(_RED), 0.6),
    _Thing(BLOCK, (-0.6, 1.05, 0.204), 0.34, _toy_block(_GREEN), 0.3),
    _Thing(BLOCK, (-0.58, 1.03, 0.558), 0.25, _toy_block(_ORANGE), 0.9),
    _Thing(BALL, (0.8, 0.9, 0.24), 0.24, _marble(_TEAL, _CREAM), 2.0),
    _Thing(BALL, (-0.42, -0.85, 0.13), 0.13, _marble(_GREEN, _CREAM), 1.0),
    _Thing(BALL, (0.65, -0.95, 0.1), 0.1, _marble(_ORANGE, _YELLOW)),
    _Thing(BALL, (0.2, 1.25, 0.12), 0.12, _marble(_PINK, _RED)),
)
_SOLIDS = np.array(
    [(t.shape, t.center, t.radius, (math.cos(t.turn), math.sin(t.turn))) for t in _THINGS], SOLID
)
_GLOSS = np.array([0.1 if t.shape == BLOCK else 0.45 for t in _THINGS] + [0], np.float32)  # the floor is last


@cache
def _tile() -> np.ndarray:
    """One floor tile, painted once: arcs that join across tiles, round a rosette."""
    u, v = np.abs((np.indices((_TEXELS, _TEXELS)).reshape(2, -1) + 0.5) / _TEXELS - 0.5)
    to_corner, to_center = np.hypot(0.5 - u, 0.5 - v), np.hypot(u, v)
    tile = _over(_CREAM, _SAND, to_corner < 0.5)
    tile = _over(tile, _SAGE, (np.abs(to_corner - 0.44) < 0.035) | (u + v > 0.85))
    tile = _over(tile, _CLAY, to_center < 0.07 + 0.08 * np.cos(2 * np.arctan2(u, v)) ** 2)
    return 0.8 * tile * (1 - 0.35 * np.clip((np.maximum(u, v) - 0.475) / 0.025, 0, 1)).astype(np.float32)


def _albedo(hits: np.ndarray, points: np.ndarray) -> np.ndarray:
    column, row = np.floor(points[:2] * (_TEXELS / _TILE)).astype(np.int32) & (_TEXELS - 1)
    albedo = _tile().take(row * _TEXELS + column, axis=1)
    for index, thing in enumerate(_THINGS):
        rays = np.flatnonzero(hits == index)
        x, y, z = (points[:, rays] - np.array(thing.center, np.float32)[:, None]) / thing.radius
        cos, sin = math.cos(thing.turn), math.sin(thing.turn)
        albedo[:, rays] = thing.paint(np.stack([cos * x + sin * y, cos * y - sin * x, z]))
    return albedo


def look(eye: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The display colour in 0..1 that each unit ray [3, R] from `eye` sees, and the point that it hits."""
    hits, lights = np.empty(rays.shape[1], np.int8), np.empty((2, rays.shape[1]), np.float32)
    points, normals = np.empty_like(rays), np.empty_like(rays)
    trace(_SOLIDS, tuple(eye.tolist()), tuple(_SUN.tolist()), rays, hits, points, normals, lights)
    sun, sky = lights
    upward = 0.5 + 0.5 * normals[2]
    light = _SUNLIGHT * (sun * _cosine(normals, _SUN[:, None])) + sky * (
        _BOUNCE + (_SKYLIGHT - _BOUNCE) * upward
    )
    halfway = _SUN[:, None] - rays
    halfway /= np.sqrt(_cosine(halfway, halfway))
    gloss = np.exp(45 * np.maximum(_cosine(normals, halfway) - 1, -1)) * sun * _GLOSS.take(hits)
    radiance = _albedo(hits, points) * light + gloss
    fade = np.clip((_POOL[1] - np.sqrt(points[0] ** 2 + points[1] ** 2)) / (_POOL[1] - _POOL[0]), 0, 1)
    return np.tanh(radiance) ** (1 / 2.2) * (fade * fade * (3 - 2 * fade)), points


def _cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum((a * b).sum(0), 0)

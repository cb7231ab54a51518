"""COLMAP's camera models: where a ray lands in the photo.

The formulas and parameter orders are COLMAP's. A ray is (x, y, 1) in the camera's frame, x to the right and
y down; the centre of the first pixel is at (0.5, 0.5).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from splat_densify.data.capture.limits import MAX_PIXELS
from splat_densify.errors import InputError

Plane = tuple[np.ndarray, np.ndarray]
Distortion = Callable[[np.ndarray, np.ndarray, Sequence[float]], Plane]


def _gain(x: np.ndarray, y: np.ndarray, k: Sequence[float]) -> np.ndarray:
    """1 + k1 r^2 + k2 r^4 + ..."""
    return np.polyval([*reversed(k), 1.0], x * x + y * y)


def _tangential(x: np.ndarray, y: np.ndarray, p1: float, p2: float) -> Plane:
    """The shift caused by a lens that is not parallel to the sensor."""
    r2 = x * x + y * y
    return 2 * p1 * x * y + p2 * (r2 + 2 * x * x), 2 * p2 * x * y + p1 * (r2 + 2 * y * y)


def _equidistant(x: np.ndarray, y: np.ndarray) -> Plane:
    """The ideal fisheye, whose image radius is the ray's angle to the axis."""
    r = np.maximum(np.hypot(x, y), 1e-12)
    gain = np.arctan(r) / r
    return x * gain, y * gain


def _radial(x: np.ndarray, y: np.ndarray, k: Sequence[float]) -> Plane:
    gain = _gain(x, y, k)
    return x * gain, y * gain


def _opencv(x: np.ndarray, y: np.ndarray, c: Sequence[float]) -> Plane:
    """k1, k2, p1, p2, and in the full model k3 and the denominator's k4, k5, k6."""
    gain = _gain(x, y, [*c[:2], *c[4:5]]) / _gain(x, y, c[5:])
    dx, dy = _tangential(x, y, *c[2:4])
    return x * gain + dx, y * gain + dy


def _field_of_view(x: np.ndarray, y: np.ndarray, c: Sequence[float]) -> Plane:
    """r' = atan(2 r tan(omega / 2)) / omega (Devernay and Faugeras)."""
    omega = max(abs(c[0]), 1e-6)
    r = np.maximum(np.hypot(x, y), 1e-12)
    gain = np.arctan(2 * r * math.tan(omega / 2)) / (r * omega)
    return x * gain, y * gain


def _fisheye(x: np.ndarray, y: np.ndarray, k: Sequence[float]) -> Plane:
    return _radial(*_equidistant(x, y), k)


def _thin_prism_fisheye(x: np.ndarray, y: np.ndarray, c: Sequence[float]) -> Plane:
    k1, k2, p1, p2, k3, k4, sx, sy = c
    x, y = _equidistant(x, y)
    gain, r2 = _gain(x, y, [k1, k2, k3, k4]), x * x + y * y
    dx, dy = _tangential(x, y, p1, p2)
    return x * gain + dx + sx * r2, y * gain + dy + sy * r2


def _rad_tan_thin_prism_fisheye(x: np.ndarray, y: np.ndarray, c: Sequence[float]) -> Plane:
    """Unlike the model above, this one applies its other terms after the radial one."""
    p0, p1, s0, s1, s2, s3 = c[6:]
    x, y = _fisheye(x, y, c[:6])
    r2 = x * x + y * y
    dx, dy = _tangential(x, y, p1, p0)
    return x + dx + r2 * (s0 + s1 * r2), y + dy + r2 * (s2 + s3 * r2)


class LensModel(NamedTuple):
    """A row of COLMAP's table of models. Parameters run: focal lengths, principal point, coefficients."""

    id: int
    n_params: int
    n_focals: int
    distort: Distortion | None  # None: not supported, or a panorama, which is cut into flat views


LENS_MODELS = {
    "SIMPLE_PINHOLE": LensModel(0, 3, 1, _radial),
    "PINHOLE": LensModel(1, 4, 2, _radial),
    "SIMPLE_RADIAL": LensModel(2, 4, 1, _radial),
    "RADIAL": LensModel(3, 5, 1, _radial),
    "OPENCV": LensModel(4, 8, 2, _opencv),
    "OPENCV_FISHEYE": LensModel(5, 8, 2, _fisheye),
    "FULL_OPENCV": LensModel(6, 12, 2, _opencv),
    "FOV": LensModel(7, 5, 2, _field_of_view),
    "SIMPLE_RADIAL_FISHEYE": LensModel(8, 4, 1, _fisheye),
    "RADIAL_FISHEYE": LensModel(9, 5, 1, _fisheye),
    "THIN_PRISM_FISHEYE": LensModel(10, 12, 2, _thin_prism_fisheye),
    "RAD_TAN_THIN_PRISM_FISHEYE": LensModel(11, 16, 2, _rad_tan_thin_prism_fisheye),
    "SIMPLE_DIVISION": LensModel(12, 4, 1, None),
    "DIVISION": LensModel(13, 5, 2, None),
    "SIMPLE_FISHEYE": LensModel(14, 3, 1, _fisheye),
    "FISHEYE": LensModel(15, 4, 2, _fisheye),
    "EUCM": LensModel(16, 6, 2, None),
    "EQUIRECTANGULAR": LensModel(17, 2, 0, None),
}

UNDISTORT_ADVICE = (
    "Run `colmap image_undistorter --image_path IMAGES --input_path MODEL --output_path NEW` and use NEW."
)


@dataclass(frozen=True)
class Lens:
    """What COLMAP calls a camera: a model's name, the size of the photos and the model's parameters."""

    model: str
    width: int
    height: int
    params: tuple[float, ...]

    @classmethod
    def panorama(cls, width: int, height: int) -> "Lens":
        """A whole sphere. It has no focal length, principal point or coefficients."""
        return cls("EQUIRECTANGULAR", width, height, (float(width), float(height)))

    @property
    def focal(self) -> tuple[float, float]:
        return self.params[0], self.params[LENS_MODELS[self.model].n_focals - 1]

    @property
    def principal_point(self) -> tuple[float, float]:
        first = LENS_MODELS[self.model].n_focals
        return self.params[first], self.params[first + 1]

    @property
    def coefficients(self) -> tuple[float, ...]:
        return self.params[LENS_MODELS[self.model].n_focals + 2 :]

    @property
    def is_pinhole(self) -> bool:
        return not (self.is_panorama or "FISHEYE" in self.model or any(self.coefficients))

    @property
    def is_panorama(self) -> bool:
        return self.model == "EQUIRECTANGULAR"

    @property
    def is_solved(self) -> bool:
        """Whether a lens without a `fault` has usable numbers. A solver that diverges leaves others."""
        return all(abs(value) < 1e12 for value in self.params) and min(self.focal) >= 1e-6

    def distort(self, x: np.ndarray, y: np.ndarray) -> Plane:
        """Bend rays (x, y, 1) as the lens does."""
        distort = LENS_MODELS[self.model].distort
        if distort is None:
            raise InputError(f"The camera model {self.model} is not supported. {UNDISTORT_ADVICE}")
        return distort(x, y, self.coefficients)

    def project(self, x: np.ndarray, y: np.ndarray) -> Plane:
        """The pixel coordinates at which rays (x, y, 1) land."""
        (fx, fy), (cx, cy) = self.focal, self.principal_point
        x, y = self.distort(x, y)
        return fx * x + cx, fy * y + cy

    def fault(self) -> str | None:
        """Why this kind of lens cannot be used, as the end of a sentence about it; None if it can."""
        model = LENS_MODELS.get(self.model)
        if model is None or not (model.distort or self.is_panorama):
            return f"has the unsupported model {self.model!r}. {UNDISTORT_ADVICE}"
        if len(self.params) != model.n_params:
            return f"has {len(self.params)} parameters, but {self.model} takes {model.n_params}. Correct it."
        if min(self.width, self.height) < 1 or self.width * self.height > MAX_PIXELS:
            return f"is {self.width}x{self.height}; a photo may have 1 to {MAX_PIXELS:,} pixels. Correct it."
        if self.is_panorama:
            is_whole = np.allclose(self.params, (self.width, self.height), rtol=0, atol=1)
            return (
                None if is_whole else f"needs its size as its parameters, but has {self.params}. Correct it."
            )
        return None

"""Metres, up and north, from the GPS tags of a scene's photos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import fsolve, least_squares
from scipy.spatial.transform import Rotation

from splat_densify.data.capture.pictures import open_picture
from splat_densify.data.dataset import Camera, Dataset
from splat_densify.data.gps import Fix, fix_of
from splat_densify.data.splats.location import earth_centred, local_axes
from splat_densify.data.upright import up_direction
from splat_densify.data.wording import counted, some_of
from splat_densify.errors import InputError
from splat_densify.present.levelling import level_axes

_FEWEST = 6
_LEAST_ERROR = 1.0  # metres. Receivers smooth their fixes, so these can agree better than they are right.
_STRAY = 4.0  # times the median miss
_TILT = np.radians(5)  # how far the way that people hold a camera may lead from the true up
_LEAST_SPREAD = 2.0  # of the cameras, in errors of a fix
_ROUGH, _WORST = 0.025, 0.2  # deviations of the scale, as shares of it
_TRIES, _ROUNDS = 300, 4
_BY_HAND = "Measure a known distance with the ruler of `view`, and give --scale FACTOR."


@dataclass(frozen=True)
class GpsFit:
    """`factor * axes @ position` is in metres, to the east, down and north."""

    factor: float
    axes: np.ndarray
    place: tuple[float, ...]
    """The origin's latitude and longitude, and its altitude if the photos have one."""
    deviations: tuple[float, float, float]
    """Standard ones: of the factor, as a share of it, and of up and north, in degrees."""
    used: int
    strays: tuple[str, ...]
    miss: float
    """The root mean square across the ground, in metres."""

    def account(self, *, turned: bool) -> str:
        """It does not say where the scene lies."""
        scale, up, north = self.deviations
        text = f"By GPS, --scale={self.factor:.5g} gives metres, to within {2 * scale:.1%}."
        if turned:
            text += f" Up is within {2 * up:.1f} degrees, and north within {2 * north:.1f}."
        text += f" That is two deviations, from {self.used:,} fixes that miss by {self.miss:.1f} m."
        if self.strays:
            text += f" Left out as stray: {some_of(self.strays)}."
        return (
            text
            if scale < _ROUGH
            else f"{text} The fixes are rough, and a tape measure is better. {_BY_HAND}"
        )


def read_fixes(photos: Dataset) -> dict[str, Fix]:
    """By the camera's name. A panorama's views share one fix, which counts once."""
    fixes = {}
    for path, name in {view.picture.path: view.shot.name for view in photos.views}.items():
        with open_picture(path) as image:
            if fix := fix_of(image.getexif()):
                fixes[name] = fix
    return fixes


def fit_to_gps(cameras: Sequence[Camera], offset: np.ndarray, fixes: Mapping[str, Fix]) -> GpsFit:
    """For the positions `camera.center - offset`. Raises InputError if the fixes cannot give a scale."""
    tagged = sorted((camera for camera in cameras if camera.name in fixes), key=lambda camera: camera.name)
    if len(tagged) < _FEWEST:
        raise InputError(
            f"--scale gps needs {_FEWEST} photos with GPS tags, and found {len(tagged)} among "
            f"{counted(len(cameras), 'photo')}. Videos, messengers and editors drop them. {_BY_HAND}"
        )
    table = np.array([fixes[camera.name] for camera in tagged])
    has_height = np.isfinite(table[:, 2])
    table[~has_height, 2] = np.median(table[has_height, 2]) if has_height.any() else 0
    middle = np.sort(table[:, :3], axis=0)[len(table) // 2]
    anchor = earth_centred(*middle)
    ground = local_axes(anchor)
    targets = (earth_centred(*table[:, :3].T) - anchor) @ ground.T

    level = level_axes(up_direction(cameras), cameras)
    centers = np.array([camera.center for camera in tagged]) - offset
    centre = np.median(centers, axis=0)
    stated = table[table[:, 3] > 0, 3]
    solution = _Solution((centers - centre) @ level.T, targets, has_height)
    error = max(solution.miss, np.median(stated) if len(stated) else _LEAST_ERROR)
    spread = float(np.sqrt(solution.placed()[solution.sound].var(axis=0).sum()))
    if not spread > _LEAST_SPREAD * error:
        raise InputError(
            f"--scale gps cannot work here: the cameras lie within the error of a fix. They are about "
            f"{spread:.1f} m from their middle, and a fix is off by {error:.1f} m. {_BY_HAND}"
        )
    deviations = solution.deviations()
    if not deviations[0] < _WORST:
        raise InputError(
            f"--scale gps cannot work here: the fixes leave the scale open by {2 * deviations[0]:.0%}. "
            f"They miss the cameras by {solution.miss:.1f} m. {_BY_HAND}"
        )
    origin = anchor + solution.place(-level @ centre) @ ground
    place = fsolve(lambda place: earth_centred(*place) - origin, middle)[: 2 + solution.high.any()]
    strays = tuple(camera.name for camera, sound in zip(tagged, solution.sound, strict=True) if not sound)
    axes, used = solution.rotation @ level, len(tagged) - len(strays)
    return GpsFit(solution.factor, axes, tuple(place.tolist()), deviations, used, strays, solution.miss)


class _Solution:
    """The similarity that takes `points` to `targets`, both [N, 3] with y down, whatever some targets say.

    Its numbers are the log of the factor, the turns about y, x and z, and the shift. The points are about
    level already, which settles the tilt where the fixes cannot: along a street, or without altitudes.
    """

    def __init__(self, points: np.ndarray, targets: np.ndarray, has_height: np.ndarray) -> None:
        self._points, self._targets, self._numbers = points, targets, _start(points, targets)
        for _ in range(_ROUNDS):
            misses = self.placed() - targets
            across, height = np.hypot(misses[:, 0], misses[:, 2]), np.abs(misses[:, 1])
            self.sound = across <= _STRAY * max(np.median(across), _LEAST_ERROR)
            high = self.sound & has_height
            if high.any():
                high &= height <= 1.5 * _STRAY * max(np.median(height[high]), _LEAST_ERROR)
            self.high, self.miss = high, float(np.sqrt(np.mean(across[self.sound] ** 2)))
            flat = self.sound / (max(self.miss, _LEAST_ERROR) / np.sqrt(2))
            vertical = high / max(np.sqrt(np.mean(height[high] ** 2)) if high.any() else 0, _LEAST_ERROR)
            self._weights = np.column_stack([flat, vertical, flat])
            self._weights /= _drift(misses[self.sound])
            self._result = least_squares(self._residuals, self._numbers, x_scale="jac")
            self._numbers = self._result.x

    @property
    def factor(self) -> float:
        return float(np.exp(self._numbers[0]))

    @property
    def rotation(self) -> np.ndarray:
        return Rotation.from_euler("YXZ", self._numbers[1:4]).as_matrix()

    def place(self, points: np.ndarray) -> np.ndarray:
        return self.factor * points @ self.rotation.T + self._numbers[4:]

    def placed(self) -> np.ndarray:
        return self.place(self._points)

    def deviations(self) -> tuple[float, float, float]:
        variances = np.diag(np.linalg.pinv(self._result.jac.T @ self._result.jac))
        up, north = np.degrees(np.sqrt([variances[2:4].max(), variances[1]])).tolist()
        return float(np.sqrt(variances[0])), up, north

    def _residuals(self, numbers: np.ndarray) -> np.ndarray:
        self._numbers = numbers
        return np.append((self.placed() - self._targets) * self._weights, numbers[2:4] / _TILT)


def _start(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Across the ground, as complex numbers: of the fits to two fixes, the one with the least median miss."""
    p, t = points[:, 0] - 1j * points[:, 2], targets[:, 0] - 1j * targets[:, 2]
    a, b = np.random.default_rng(0).integers(len(p), size=(2, _TRIES, 1))
    factors = np.divide(t[a] - t[b], p[a] - p[b], out=np.zeros(a.shape, complex), where=p[a] != p[b])
    shifts = t[a] - factors * p[a]
    best = np.median(np.abs(factors * p + shifts - t), axis=1).argmin()
    factor, shift = factors[best, 0] or 1e-9, shifts[best, 0]
    height = np.median(targets[:, 1] - abs(factor) * points[:, 1])
    return np.array([np.log(abs(factor)), np.angle(factor), 0, 0, shift.real, height, -shift.imag])


def _drift(misses: np.ndarray) -> np.ndarray:
    """[3]: what each axis's error is multiplied by, because one fix errs much as the one before it did.

    With a correlation r between neighbours, n fixes are worth n (1 - r) / (1 + r) independent ones.
    """
    misses = misses - misses.mean(axis=0)
    r = ((misses[1:] * misses[:-1]).sum(axis=0) / (np.square(misses).sum(axis=0) + 1e-12)).clip(0, 0.98)
    return np.sqrt((1 + r) / (1 - r))

"""Filling the picture with a subject that stands alone, as one does after a crop."""

from dataclasses import dataclass, replace

import numpy as np

from splat_densify.data.splats import Splats
from splat_densify.present.camera_path import CameraPath, orbit
from splat_densify.present.framing import Framing

_FEWEST, _SAMPLED, _SAMPLED_FRAMES = 100, 20_000, 24
_STRAYS = 0.002  # the share of the Gaussians that may leave the picture
_FILL = 0.92
_ALONE = 0.8  # A subject stands alone if it reaches at most this share of the way to the eye.
_RADII_AWAY = 3.5


@dataclass(frozen=True)
class _Subject:
    middle: np.ndarray
    points: np.ndarray
    """[M, 3], from the middle."""
    sizes: np.ndarray
    """[M]: how far each Gaussian shows around its centre."""

    @property
    def radius(self) -> float:
        return float(np.quantile(np.linalg.norm(self.points, axis=1) + self.sizes, 1 - _STRAYS))


def close_up(splats: Splats, framing: Framing) -> Framing:
    """`framing`, or a closer one from the same side if the scene would be small in it, or out of it."""
    return close_up_along(splats, framing, orbit(framing, _SAMPLED_FRAMES))[0]


def close_up_along(splats: Splats, framing: Framing, path: CameraPath) -> tuple[Framing, CameraPath]:
    """The same for a film. Each frame keeps its direction, and the subject stays whole in all of them."""
    subject = _subject(splats, framing)
    if subject is None:
        return framing, path
    radius, away = subject.radius, float(np.linalg.norm(framing.eye - subject.middle))
    if not 0 < radius < _ALONE * away:
        return framing, path
    distance = min(away, _RADII_AWAY * radius)
    rotations = path.rotations[:: -(-len(path.rotations) // (4 * _SAMPLED_FRAMES))]
    wide, tall = np.max([_slopes(subject, rotation, distance) for rotation in rotations], axis=0) / _FILL
    shown = framing.half_height(framing.aspect) * away
    in_sight = np.linalg.norm((subject.middle - framing.target) @ framing.axes()[:2].T) < radius
    if in_sight and max(tall, wide / framing.aspect) * distance >= shown:
        return framing, path
    closer = replace(
        framing,
        eye=subject.middle - distance * framing.axes()[2],
        target=subject.middle,
        field_of_view=2 * float(np.arctan(tall)),
        aspect=float(wide / tall),
    )
    return closer, CameraPath(path.rotations, subject.middle - distance * path.rotations[:, 2])


def _subject(splats: Splats, framing: Framing) -> _Subject | None:
    """All that shows, if it is enough to measure."""
    sample = splats.select(slice(None, None, len(splats) // _SAMPLED + 1))
    sample = sample.select(sample.drawable() & (sample.opacity_logits > -3))
    if len(sample) < _FEWEST:
        return None
    points, upright = sample.means.astype(np.float64), framing.upright()
    middle = np.quantile(points @ upright.T, (_STRAYS, 1 - _STRAYS), axis=0).mean(axis=0) @ upright
    sizes = 1.5 * np.exp(np.median(sample.log_scales, axis=1).astype(np.float64).clip(max=100))
    return _Subject(middle, points - middle, sizes)


def _slopes(subject: _Subject, rotation: np.ndarray, distance: float) -> np.ndarray:
    """The tangents of the half angles, across and up, that hold the subject."""
    local = subject.points @ rotation.T
    depths = np.maximum(local[:, 2:] + distance, 0.1 * distance)
    return np.quantile((np.abs(local[:, :2]) + subject.sizes[:, None]) / depths, 1 - _STRAYS, axis=0)

"""Filling the picture with a subject that stands alone, as one does after a crop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.present.camera_path import CameraPath, orbit
from splat_densify.present.framing import Framing, frame, recording

_FEWEST, _SAMPLED, _SAMPLED_FRAMES = 100, 20_000, 24
_STRAYS = 0.002  # the share of the Gaussians that may leave the picture
_FILL = 0.92
_ALONE = 0.8  # A subject stands alone if it reaches at most this share of the way to the eye.
_RADII_AWAY = 3.5
_FAINT = -3  # an opacity logit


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


def showing_all(splats: Splats, cameras: Sequence[Camera]) -> Splats:
    """Cropped `splats` with a first view that holds them all. A photo's view may be of a detail."""
    as_opened = frame(recording(splats, frame(splats, cameras)), ())  # in the shape that the file records
    return recording(splats, _whole_view(splats, as_opened))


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
    if np.linalg.norm(_whole_view(splats, framing).eye - framing.eye) < 0.05 * away:
        return framing, path  # It is the view of `showing_all`, and what seem strays were kept on purpose.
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
    points, sizes = _visible(splats.select(slice(None, None, len(splats) // _SAMPLED + 1)))
    if len(points) < _FEWEST:
        return None
    upright = framing.upright()
    middle = np.quantile(points @ upright.T, (_STRAYS, 1 - _STRAYS), axis=0).mean(axis=0) @ upright
    return _Subject(middle, points - middle, sizes)


def _visible(splats: Splats) -> tuple[np.ndarray, np.ndarray]:
    """The centres of those that show, and how far each does around its centre."""
    rows = splats.drawable() & (splats.opacity_logits > _FAINT)
    sizes = 1.5 * np.exp(np.median(splats.log_scales[rows], axis=1).astype(np.float64).clip(max=100))
    return splats.means[rows].astype(np.float64), sizes


def _whole_view(splats: Splats, framing: Framing) -> Framing:
    """With the same lens and direction, from as near as holds every Gaussian throughout an orbit.

    None is taken for a stray: where close-ups have crowded the middle, a subject's ends have very few.
    """
    points, sizes = _visible(splats)
    if not len(points):
        return framing
    upright, (_, down, forward) = framing.upright(), framing.axes()
    local = points @ upright.T
    middle = (local.min(axis=0) + local.max(axis=0)) / 2
    # In an orbit, each point circles the vertical through the middle.
    radii, heights = np.hypot(*(local - middle)[:, :2].T), local[:, 2] - middle[2]
    tall = _FILL * np.tan(framing.field_of_view / 2)
    wide, right = tall * framing.aspect, upright[0]
    distance = 0.0
    for edge, slope in (right, wide), (down, tall), (-down, tall):
        x, y, z = upright @ (edge / slope - forward)  # p is within this edge from a distance of p . (x, y, z)
        needed = radii * np.hypot(x, y) + heights * z + sizes * np.hypot(1, 1 / slope)
        distance = max(distance, needed.max())
    return replace(framing, eye=middle @ upright - distance * forward, target=middle @ upright)


def _slopes(subject: _Subject, rotation: np.ndarray, distance: float) -> np.ndarray:
    """The tangents of the half angles, across and up, that hold the subject."""
    local = subject.points @ rotation.T
    depths = np.maximum(local[:, 2:] + distance, 0.1 * distance)
    return np.quantile((np.abs(local[:, :2]) + subject.sizes[:, None]) / depths, 1 - _STRAYS, axis=0)

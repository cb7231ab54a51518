"""Smooth paths for a moving camera, in the coordinates that the Gaussians store."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation, Slerp

from splat_densify.data.capture.sources import without_side_views
from splat_densify.data.dataset import Camera
from splat_densify.data.run_cameras import centred_lens, posed
from splat_densify.present.framing import Framing

FRAMES_PER_SECOND = 30
MOST_FRAMES = 99_999  # as many as the names of frames have digits for

# A move is measured in radians: the camera's turn, and its travel over its distance to the subject.
_MOVE_PER_FRAME = 0.03
_SHORTEST_TOUR, _LONGEST_TOUR, _ORBIT_FRAMES = 120, 900, 240
_SAMPLES = 4096


@dataclass(frozen=True)
class CameraPath:
    rotations: np.ndarray
    """[F, 3, 3]; the rows are right, down and forward."""
    eyes: np.ndarray
    """[F, 3]."""

    def cameras(self, framing: Framing, offset: np.ndarray, width: int, height: int) -> list[Camera]:
        """One for each frame, with a lens that holds as much as the first view does."""
        focal = height / 2 / framing.half_height(width / height)
        K = centred_lens(focal, focal, width, height)
        poses = zip(self.rotations, self.eyes + offset, strict=True)
        return [Camera(str(index), posed(*pose), K, width, height) for index, pose in enumerate(poses)]


def refitted(camera: Camera, width: int, height: int) -> Camera:
    """With a picture of another size, which holds all of the old one in its middle."""
    zoom = min(width / camera.width, height / camera.height)
    margins = (width - zoom * camera.width) / 2, (height - zoom * camera.height) / 2
    K = np.array([[zoom, 0, margins[0]], [0, zoom, margins[1]], [0, 0, 1]]) @ camera.K
    return replace(camera, K=K, width=width, height=height)


def orbit(framing: Framing, frames: int | None) -> CameraPath:
    """Once around the vertical through the first view's target. The last frame leads into the first."""
    angles = np.linspace(0, 2 * np.pi, frames or _ORBIT_FRAMES, endpoint=False)
    turns = Rotation.from_rotvec(angles[:, None] * framing.up)
    eyes = framing.target + turns.apply(framing.eye - framing.target)
    return CameraPath(framing.axes() @ turns.inv().as_matrix(), eyes)


def tour(
    cameras: Sequence[Camera], offset: np.ndarray, distance: float, frames: int | None
) -> CameraPath | None:
    """At an even pace past the cameras, without their shake. None if they all stand and look alike."""
    cameras = without_side_views(cameras)
    cameras = sorted(cameras, key=lambda camera: re.sub(r"[0-9]+", lambda n: n[0].zfill(20), camera.name))
    eyes = np.array([camera.center - offset for camera in cameras])
    rotations = np.array([camera.world_to_camera[:3, :3] for camera in cameras])
    poses = _coordinates(rotations, eyes / distance)
    order = _visiting_order(poses)
    order = order[np.append(True, _moves(poses[order]) > 1e-6)]
    if len(order) < 2:
        return None
    moves = _moves(poses[order])
    closed = len(order) > 3 and 1e-6 < _moves(poses[order[[-1, 0]]])[0] <= 2 * np.median(moves)
    if closed:
        order = np.append(order, order[0])
    stops = np.append(0, np.cumsum(_moves(poses[order])))
    along = np.linspace(0, stops[-1], _SAMPLES, endpoint=not closed)
    turned = Slerp(stops, Rotation.from_matrix(rotations[order]))(along).as_matrix()
    placed = np.column_stack([np.interp(along, stops, axis) for axis in eyes[order].T])
    # Over at least one photo's spacing, but not so far that an orbit shrinks.
    width = min(max(np.median(moves), 0.3), 0.6, stops[-1] / 12) * _SAMPLES / stops[-1]
    turned, placed = (
        gaussian_filter1d(values, width, axis=0, mode="wrap" if closed else "nearest")
        for values in (turned, placed)
    )
    left, _, right = np.linalg.svd(turned)  # the nearest rotation to each blend
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
    return _paced(left @ right, placed, distance, frames, closed)


def _paced(
    rotations: np.ndarray, eyes: np.ndarray, distance: float, frames: int | None, closed: bool
) -> CameraPath:
    """Frames at equal moves along a finely sampled path."""
    if closed:
        rotations, eyes = np.concatenate([rotations, rotations[:1]]), np.concatenate([eyes, eyes[:1]])
    stops = np.append(0, np.cumsum(_moves(_coordinates(rotations, eyes / distance)) + 1e-12))
    frames = frames or int(np.clip(stops[-1] / _MOVE_PER_FRAME, _SHORTEST_TOUR, _LONGEST_TOUR))
    along = np.linspace(0, stops[-1], frames, endpoint=not closed)
    return CameraPath(
        Slerp(stops, Rotation.from_matrix(rotations))(along).as_matrix(),
        np.column_stack([np.interp(along, stops, axis) for axis in eyes.T]),
    )


def _coordinates(rotations: np.ndarray, eyes: np.ndarray) -> np.ndarray:
    """[N, 12], in which the distance between near poses is the move between them."""
    return np.hstack([rotations.reshape(-1, 9) / np.sqrt(2), eyes])


def _moves(poses: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.diff(poses, axis=0), axis=1)


def _visiting_order(poses: np.ndarray) -> np.ndarray:
    """The given order, unless it jumps about: then from each pose to the nearest, with crossings undone."""
    order = np.arange(len(poses))
    for done in range(1, len(order)):
        nearest = done + np.linalg.norm(poses[order[done:]] - poses[order[done - 1]], axis=1).argmin()
        order[[done, nearest]] = order[[nearest, done]]
    if _moves(poses).sum() <= 2 * _moves(poses[order]).sum():
        return np.arange(len(poses))
    for start in [*range(1, len(order) - 1)] * 3:  # Reverse the stretch from `start` that shortens it most.
        before, path = poses[order[start - 1]], poses[order[start:]]
        entering = np.linalg.norm(path - before, axis=1)
        leaving = np.append(np.linalg.norm(path[1:] - path[0], axis=1) - _moves(path), 0)
        end = start + (entering + leaving).argmin() + 1
        order[start:end] = order[start:end][::-1].copy()
    return order

"""What a run learns about each training photo: its exposure, and its camera's pose.

Each has freedoms that the Gaussians could follow without changing any picture: a common gain, or a common
turn, shift and scale. They are removed after every update, so that the scene keeps the photos' mean colour
and COLMAP's frame.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.dataset import Dataset
from splat_densify.train.frame import Frame
from splat_densify.train.parts.learned import LearnedPart
from splat_densify.train.views import View

_SHIFT = 0.05  # viewing distances of a camera's shift that weigh as much as one radian of its turn
_LEAST_GAIN = 0.1


@dataclass(frozen=True)
class Exposure(LearnedPart):
    """A gain for each photo and colour channel. The rows hold gain - 1, with a mean of zero."""

    def develop(self, image: Tensor, view: View) -> Tensor:
        image = image * (1 + self.module(view)).clamp(min=_LEAST_GAIN)
        return torch.where((view.rgb == 255) & (image > 1), 1.0, image)  # where the photo is clipped too

    @torch.no_grad()
    def after_update(self) -> None:
        self.module.values.sub_(self.module.values.mean(0))


@dataclass(frozen=True)
class Poses(LearnedPart):
    """A turn and a shift of each camera, both in its own axes."""

    start: int
    """The update from which they are learned. Before it, the scene is too blurred to place a camera."""
    freedoms: Tensor
    """[6 P, up to 7], orthonormal: the changes of all rows that only turn, shift or scale the world."""

    def aim(self, view: View, update: int) -> View:
        if update < self.start:
            return view
        return replace(view, viewmat=_motion(self.module(view)) @ view.viewmat)

    @torch.no_grad()
    def after_update(self) -> None:
        values = self.module.values.view(-1)
        values -= self.freedoms @ (values @ self.freedoms)

    @torch.no_grad()
    def world_to_camera(self, dataset: Dataset, frame: Frame) -> dict[int, np.ndarray]:
        """The training cameras as they are now, in COLMAP's frame, by their index."""
        poses = {}
        for index, row in zip(dataset.train, self.module.values.double().cpu(), strict=True):
            motion = _motion(row).numpy()
            motion[:3, 3] *= frame.unit
            poses[index] = motion @ dataset.cameras[index].world_to_camera
        return poses


def _motion(row: Tensor) -> Tensor:
    """The rigid [4, 4] of a row, with Cayley's rotation: a small turn is row[:3] in radians."""
    half, identity = row[:3] / 2, torch.eye(4, dtype=row.dtype, device=row.device)
    cross = torch.linalg.cross(identity[:3, :3], half.expand(3, 3))  # cross @ v = half x v
    turn = (cross + cross @ cross) * (2 / (1 + half @ half))
    return identity + torch.nn.functional.pad(torch.cat([turn, _SHIFT * row[3:, None]], 1), (0, 0, 0, 1))


def world_freedoms(dataset: Dataset, frame: Frame) -> Tensor:
    """`Poses.freedoms`. With y = R x + t, a world that turns by w, shifts by s and grows by g is followed by
    a camera that turns by -R w and shifts by (R w) x t - R s + g t."""
    basis = np.zeros((len(dataset.train), 6, 7))
    for rows, index in zip(basis, dataset.train, strict=True):
        viewmat = frame.viewmat(dataset.cameras[index])
        rotation, translation = viewmat[:3, :3], viewmat[:3, 3]
        rows[:3, :3] = -rotation
        rows[3:] = np.column_stack([np.cross(rotation.T, translation).T, -rotation, translation]) / _SHIFT
    vectors, lengths, _ = np.linalg.svd(basis.reshape(-1, 7), full_matrices=False)
    return torch.from_numpy(vectors[:, lengths > 1e-6 * lengths[0]].astype(np.float32))

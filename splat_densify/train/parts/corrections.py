"""What a run learns about each training photo: its exposure, and its camera's pose.

Each has freedoms that the Gaussians could follow without changing any picture: a common gain, or a common
turn, shift and scale. They are removed after every update, so that the scene keeps the photos' mean colour
and COLMAP's frame.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ExponentialLR, LRScheduler

from splat_densify.data.dataset import Dataset
from splat_densify.method import Method
from splat_densify.train.frame import Frame
from splat_densify.train.parts.learned import LearnedPart
from splat_densify.train.views import View

_SHIFT = 0.05  # viewing distances of a camera's shift that weigh as much as one radian of its turn
_MEMORY = 0.9  # of a photo's mean square gradient, from one visit to the next
_LEAST_GAIN = 0.1


class PhotoRows(Module):
    """A row of numbers for each training photo, starting at zero."""

    def __init__(self, dataset: Dataset, width: int) -> None:
        super().__init__()
        self.values = Parameter(torch.zeros(len(dataset.train), width))
        self._rows = {index: row for row, index in enumerate(dataset.train)}

    def forward(self, view: View) -> Tensor:
        return self.values[self._rows[view.index]]


class VisitedRows(Optimizer):
    """RMSprop in which only the rows with a gradient age and move, so a step is a share of one visit's worth.

    With a plain optimiser, a photo's step would grow with the number of photos between its visits.
    """

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        (group,) = self.param_groups
        (param,) = group["params"]
        if (grad := param.grad) is None:
            return
        state = self.state[param]
        if not state:
            state.update(square_avg=torch.zeros_like(param), weight=torch.zeros_like(param[:, :1]))
        grad = grad.nan_to_num(0.0, 0.0, 0.0)
        blend = (1 - _MEMORY) * grad.any(1, keepdim=True)
        state["square_avg"].lerp_(grad * grad, blend)
        state["weight"] += blend * (1 - state["weight"])
        deviation = (state["square_avg"] / state["weight"].clamp(min=1e-12)).sqrt_().add_(1e-15)
        param.addcdiv_(grad, deviation, value=-group["lr"])


@dataclass(frozen=True)
class _Correction(LearnedPart):
    module: PhotoRows
    rate: float
    decay: float

    def optimise(self, method: Method, key: str) -> tuple[Optimizer, LRScheduler]:
        optimizer = VisitedRows([self.module.values], self.rate)
        return optimizer, ExponentialLR(optimizer, self.decay ** (1 / method.updates))


@dataclass(frozen=True)
class Exposure(_Correction):
    """A gain for each photo and colour channel. The rows hold gain - 1, with a mean of zero."""

    def develop(self, image: Tensor, view: View) -> Tensor:
        image = image * (1 + self.module(view)).clamp(min=_LEAST_GAIN)
        return torch.where((view.rgb == 255) & (image > 1), 1.0, image)  # where the photo is clipped too

    @torch.no_grad()
    def after_update(self) -> None:
        self.module.values.sub_(self.module.values.mean(0))


@dataclass(frozen=True)
class Poses(_Correction):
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

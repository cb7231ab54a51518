"""What the examples share: the demo scene, and one step of an ordinary gsplat loop. It runs on the CPU."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from splat_densify import ScoreStrategy
from splat_densify.color import SH_C0
from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.render import photometric_loss, rasterization


class Frame(NamedTuple):
    viewmat: Tensor  # [4, 4], world to camera
    K: Tensor  # [3, 3]
    photo: Tensor  # [H, W, 3], from 0 to 1


def demo_scene(size: int, views: int) -> tuple[list[Frame], dict[str, Tensor]]:
    """The frames of an orbit, and a Gaussian on each of the scene's points."""
    with tempfile.TemporaryDirectory() as folder:
        write_demo_dataset(Path(folder), size=size, views=views)
        dataset = load_dataset(folder)
        frames = [
            Frame(*map(_floats, (camera.world_to_camera, camera.K, dataset.photo(index).rgb / 255)))
            for index, camera in enumerate(dataset.cameras)
        ]
    count = len(dataset.points)
    return frames, {
        "means": _floats(dataset.points),
        "quats": torch.randn(count, 4),
        "scales": torch.full((count, 3), -3.0),
        "opacities": torch.zeros(count),
        "sh0": _floats((dataset.colors[:, None] / 255 - 0.5) / SH_C0),
    }


def poses_of(frames: list[Frame]) -> Tensor:
    return torch.stack([frame.viewmat for frame in frames]).inverse()


def render(params: Any, frame: Frame) -> tuple[Tensor, dict[str, Any]]:
    shapes = params["means"], params["quats"], params["scales"].exp(), params["opacities"].sigmoid()
    camera = frame.viewmat[None], frame.K[None], frame.photo.shape[1], frame.photo.shape[0]
    images, _, info = rasterization(*shapes, params["sh0"], *camera, sh_degree=0, absgrad=True)
    return images[0], info


def train_step(
    strategy: ScoreStrategy, params: Any, optimizers: Any, state: Any, step: int, frame: Frame
) -> None:
    image, info = render(params, frame)
    strategy.step_pre_backward(params, optimizers, state, step, info)
    photometric_loss(image, frame.photo).backward()
    for optimizer in optimizers.values():
        optimizer.step()
        optimizer.zero_grad()
    strategy.step_post_backward(params, optimizers, state, step, info)


def _floats(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)

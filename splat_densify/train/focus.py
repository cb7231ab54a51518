"""The box of `--focus`: six numbers in the coordinates of the run's splats.ply, the low corner first."""

import math
from collections.abc import Sequence

import numpy as np

from splat_densify.data.dataset import Dataset
from splat_densify.densify import RegionScore
from splat_densify.errors import InputError
from splat_densify.train.frame import Frame, aim_of, frame_of
from splat_densify.values import box_corners

_REACH = 0.7  # half the box's side, as a share of what a typical photo shows to either side of the aim
_ADVICE = "Give the subject's box, which `splat-densify view` lets you drag (with Level off)."


def focus_box(text: str, dataset: Dataset) -> tuple[float, ...]:
    """From the flag's value."""
    offset = frame_of(dataset).offset
    box = _around_the_aim(dataset, offset) if text == "auto" else box_corners(text, "--focus")
    if not all(map(math.isfinite, box)):
        raise InputError(f"--focus is {text!r}, but its corners must be finite.")
    points = dataset.points - offset
    if len(points) and not ((box[:3] <= points) & (points <= box[3:])).all(1).any():
        raise InputError(f"The box of --focus {text} holds none of the dataset's points. {_ADVICE}")
    return box


def focus_flag(box: Sequence[float]) -> str:
    return ",".join(map(str, box))


def focus_score(box: Sequence[float], frame: Frame) -> RegionScore:
    """For Gaussians in the local coordinates of `frame`."""
    return RegionScore.box(*frame.to_local(np.reshape(box, (2, 3)) + frame.offset))


def _around_the_aim(dataset: Dataset, offset: np.ndarray) -> tuple[float, ...]:
    cameras = [dataset.cameras[index] for index in dataset.train]
    if (aim := aim_of(cameras)) is not None:
        x, y, depths = np.array([camera.world_to_camera[:3] @ [*aim, 1] for camera in cameras]).T
        halves = [
            min(camera.width / camera.K[0, 0], camera.height / camera.K[1, 1]) / 2 for camera in cameras
        ]
        shown = halves * depths
        if np.mean(np.hypot(x, y) < shown) > 0.75:
            reach = _REACH * float(np.median(shown))
            digits = 2 - math.floor(math.log10(reach))
            return tuple(
                round(float(value), digits) for side in (-reach, reach) for value in aim - offset + side
            )
    raise InputError(f"--focus auto finds no subject, because the cameras do not aim at one place. {_ADVICE}")

"""Splits that test a model away from its cameras' path, which every eighth photo does not."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from splat_densify.data.capture.sources import Camera
from splat_densify.data.upright import up_direction
from splat_densify.errors import InputError

_LEFT_OUT = {"above": 0.4, "gap": 0.12}  # of the photos
_FEWEST = 5
_LEAST_RISE = 5.0  # degrees by which the scored photos look down more steeply than the training photos


def away_split(
    cameras: Sequence[Camera], owners: Sequence[str], kind: Literal["above", "gap"]
) -> tuple[set[str], set[str]]:
    """The photos to leave out of training, and the half of them that lies farthest from the rest, to score.

    `above` leaves out those that look down most steeply. `gap` leaves out those that stand nearest to the
    middle one in name order. `owners` names each camera's photo, since a panorama is several cameras.
    """
    photos = dict(zip(owners, cameras, strict=True))
    if len(photos) < _FEWEST:
        raise InputError(f"--hold-out {kind} needs at least {_FEWEST} photos, but there are {len(photos)}.")
    if kind == "above":
        forward = np.array([camera.world_to_camera[2, :3] for camera in photos.values()])
        rank = np.degrees(np.arcsin((forward @ up_direction(cameras)).clip(-1, 1)))
    else:
        centers = np.array([camera.center for camera in photos.values()])
        rank = np.linalg.norm(centers - centers[len(centers) // 2], axis=1)
    order, left_out = rank.argsort(kind="stable"), math.ceil(_LEFT_OUT[kind] * len(photos))
    scored = order[: math.ceil(left_out / 2)]
    if kind == "above" and np.median(rank[order[left_out:]]) - np.median(rank[scored]) < _LEAST_RISE:
        raise InputError(
            "--hold-out above needs photos that look down more steeply than others, but these are all tilted "
            "alike. Use --hold-out gap."
        )
    names = list(photos)
    return {names[index] for index in order[:left_out]}, {names[index] for index in scored}

"""From which sides a scene was photographed. A photo counts for the side that it looks from."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from splat_densify.data.dataset import Camera
from splat_densify.data.upright import up_direction

SIDES = ("front", "front right", "right", "back right", "back", "back left", "left", "front left")
HEIGHTS = {"at eye level": 10.0, "from higher up": 45.0}  # degrees above the horizon
_REACH = np.cos(np.radians(30))  # Views up to this far from a photo are still sound.


@dataclass(frozen=True)
class Sides:
    front: str
    """The photo that looks from the front."""
    azimuths: np.ndarray
    """Of each photo, in radians from the front towards the right."""
    elevations: np.ndarray
    """Of each photo, in degrees above the horizon."""

    @classmethod
    def of(cls, cameras: Sequence[Camera]) -> "Sides":
        up = up_direction(cameras)
        backwards = -np.array([camera.world_to_camera[2, :3] for camera in cameras])
        middle = cameras[int(np.argmax(backwards @ backwards.mean(0) * (backwards @ up < _REACH)))]
        right = middle.world_to_camera[0, :3] - (middle.world_to_camera[0, :3] @ up) * up
        x, y, z = np.stack([right, np.cross(right, up), up]) @ backwards.T
        return cls(middle.name, np.arctan2(x, y), np.degrees(np.arcsin(z.clip(-1, 1))))

    def missing(self, elevation: float) -> np.ndarray:
        """bool, for each of `SIDES`: whether no photo looks from near there at this height."""
        own, photos = np.radians(elevation), np.radians(self.elevations)
        turns = np.linspace(0, 2 * np.pi, len(SIDES), endpoint=False)[:, None] - self.azimuths
        return (np.sin(own) * np.sin(photos) + np.cos(own) * np.cos(photos) * np.cos(turns)).max(1) < _REACH

    def gaps(self) -> list[str]:
        """Where photos are lacking, one phrase for each height."""
        lacking = {height: self.missing(elevation) for height, elevation in HEIGHTS.items()}
        return [f"{height}, {_stretches(sides)}" for height, sides in lacking.items() if sides.any()]


def _stretches(missing: np.ndarray) -> str:
    if missing.all():
        return "on every side"
    round_trip = np.roll(np.arange(len(SIDES)), -int(missing.argmin()))
    runs = [[SIDES[side] for side in run] for gone, run in groupby(round_trip, missing.__getitem__) if gone]
    return " and ".join(
        f"between the {run[0]} and the {run[-1]}, by way of the {run[len(run) // 2]}"
        if len(run) > 2
        else f"at the {' and the '.join(run)}"
        for run in runs
    )

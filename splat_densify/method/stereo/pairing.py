"""Which photos a photo is matched with, and between which depths."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

NEIGHBOURS = 4
FEWEST_PROBES = 20  # points in a photo's frame from which its depths can be judged
_BEST_ANGLE = math.radians(8)  # between two rays to a point: enough parallax, and patches still look alike
# Times the depths of the nearest and the farthest known points. A cloud often lacks the far background, which
# a shorter range would put in mid-air.
_NEAREST, _FARTHEST = 0.6, 50.0


class Rig(NamedTuple):
    """All cameras, in float64 on the CPU."""

    turns: Tensor  # [C, 3, 3], from the world's axes to the camera's
    centres: Tensor  # [C, 3]
    Ks: Tensor  # [C, 3, 3]


class Pairing(NamedTuple):
    neighbours: list[int]
    far: float  # inverse depths
    near: float


def pair_by_points(rig: Rig, own: int, points: Tensor) -> Pairing | None:
    """Neighbours see the same points from a little aside and from about as far. None: too few are in view."""
    seen, depths = _in_frame(rig, points, slice(own, own + 1))
    points, depths = points[seen[0]], depths[0, seen[0]]
    if len(points) < FEWEST_PROBES:
        return None
    near, far = depths.quantile(depths.new_tensor([0.02, 0.98])).tolist()
    points = points[:: len(points) // 64 + 1]
    rays = points - rig.centres[:, None]
    lengths = rays.norm(dim=2)
    angles = ((rays * rays[own]).sum(2) / (lengths * lengths[own])).clamp(-1, 1).acos()
    unlike = (angles / _BEST_ANGLE).log().square() + 8 * (lengths / lengths[own]).log().square()
    merits = ((-unlike).exp().nan_to_num(0.0) * _in_frame(rig, points, slice(None))[0]).sum(1)
    return _best(merits, own, 1 / (_FARTHEST * far), 1 / (_NEAREST * near))


def pair_by_poses(rig: Rig, own: int) -> Pairing | None:
    """Without points: the nearest cameras that look the same way, and all depths beyond two baselines."""
    distances = (rig.centres - rig.centres[own]).norm(dim=1)
    apart = distances > 0.02 * distances.median()
    alike = (rig.turns[:, 2] @ rig.turns[own, 2]).clamp(min=0) ** 4
    if (pairing := _best(torch.where(apart, alike / distances, 0), own, 0.0, 0.0)) is None:
        return None
    baseline = float(distances[pairing.neighbours].mean())
    return pairing._replace(far=0.005 / baseline, near=0.5 / baseline)


def _best(merits: Tensor, own: int, far: float, near: float) -> Pairing | None:
    merits[own] = 0
    best = merits.topk(min(NEIGHBOURS, len(merits)))
    neighbours = best.indices[best.values > 1e-6].tolist()
    return Pairing(neighbours, far, near) if neighbours else None


def _in_frame(rig: Rig, points: Tensor, cameras: slice) -> tuple[Tensor, Tensor]:
    """[C, P]: whether each point is in each frame, which is taken to be centred, and its depth."""
    Ks = rig.Ks[cameras]
    x, y, z = (Ks @ rig.turns[cameras] @ (points - rig.centres[cameras, None]).mT).unbind(1)
    return (z > 0) & (x > 0) & (x < 2 * Ks[:, :1, 2] * z) & (y > 0) & (y < 2 * Ks[:, 1:2, 2] * z), z

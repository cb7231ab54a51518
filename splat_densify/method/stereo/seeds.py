"""`stereo_seeds`: from photos and their cameras to points on the surfaces."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splat_densify.errors import InputError
from splat_densify.method.stereo.pairing import FEWEST_PROBES, Pairing, Rig, pair_by_points, pair_by_poses
from splat_densify.method.stereo.sweep import Sight, match, pick_pixels, sight_of

LEAST_CORRELATION = 0.6
_MOST_PHOTOS, _SEEDS_A_PHOTO = 60, 100  # fewer photos are matched if each would give fewer seeds
_MOST_TRIES = 2.5  # pixels for each seed that is wanted
_PROBES, _PILOT_PIXELS = 4096, 48

Report = Callable[[int, int], None]


class Seeds(NamedTuple):
    """On the CPU."""

    points: Tensor
    """float64 [M, 3], in the frame of the cameras' matrices."""
    colors: Tensor
    """uint8 [M, 3]."""


@torch.no_grad()
def stereo_seeds(
    photos: Sequence[Any],
    cameras: Any,
    Ks: Any,
    count: int,
    *,
    points: Any = None,
    masks: Sequence[Any] | None = None,
    device: torch.device | str = "cpu",
    seed: int = 0,
    report: Report | None = None,
) -> Seeds:
    """Find up to `count` points by matching photos with their neighbours. Add them to the start cloud.

    Give it the training photos only. Where they show no texture or do not overlap, it finds fewer or none.

    Args:
        photos: Undistorted, each [H, W, 3], as uint8 or as floats from 0 to 1. At most 300 are read, so this
            may be a sequence that loads them on demand.
        cameras: Their camera-to-world matrices, [C, 4, 4] or [C, 3, 4], looking along +z as in gsplat.
        Ks: Their intrinsics, [C, 3, 3], or [3, 3] for all.
        points: The cloud that there is, [P, 3]. It tells which photos overlap, and at what depths.
        masks: For each photo None, or bool [H, W] that is False where the photo is to be ignored.
        device: Where the matching runs.
        report: Called with the number of photos that are done, and the number that will be.
    """
    if count < 0:
        raise InputError(f"count must not be negative, but is {count}.")
    rig = _read_rig(cameras, Ks, len(photos), masks)
    dice = torch.Generator().manual_seed(seed)

    @lru_cache(maxsize=_MOST_PHOTOS)
    def sight(index: int) -> Sight:
        photo, mask = _read_photo(index, photos[index], None if masks is None else masks[index], device)
        return sight_of(photo, mask, rig.turns[index], rig.centres[index], rig.Ks[index])

    def seeds_of(own: int, pairing: Pairing | None, tries: int) -> Seeds:
        if pairing is None or tries <= 0 or not len(pixels := pick_pixels(sight(own), tries, dice)):
            return _NONE
        found, correlation = match(
            sight(own), list(map(sight, pairing.neighbours)), pixels, pairing.far, pairing.near
        )
        good = correlation > LEAST_CORRELATION
        return Seeds(found[good], sight(own).colors[pixels[:, 0], pixels[:, 1]].cpu()[good])

    number = min(len(photos), _MOST_PHOTOS, max(count // _SEEDS_A_PHOTO, 8)) if count else 0
    chosen = [(2 * i + 1) * len(photos) // (2 * number) for i in range(number)]
    known = _read_points(points)
    if len(known) < 5 * FEWEST_PROBES:
        known = torch.cat(
            [known, *(seeds_of(i, pair_by_poses(rig, i), _PILOT_PIXELS).points for i in chosen)]
        )

    parts, found, tried = [_NONE], 0, 0
    for done, own in enumerate(chosen):
        effort = min((tried + 1) / (found + 1) * 1.05, _MOST_TRIES)
        tries = round(min((count - found) / (number - done) * effort, _MOST_TRIES * count / number))
        parts.append(seeds_of(own, pair_by_points(rig, own, known) or pair_by_poses(rig, own), tries))
        found, tried = found + len(parts[-1].points), tried + tries
        if report is not None:
            report(done + 1, number)
    kept = torch.randperm(found, generator=dice)[:count].sort().values
    return Seeds(*(torch.cat(column)[kept] for column in zip(*parts, strict=True)))


_NONE = Seeds(
    torch.zeros(0, 3, dtype=torch.float64, device="cpu"), torch.zeros(0, 3, dtype=torch.uint8, device="cpu")
)


def _on_host(values: Any) -> Tensor:
    return torch.as_tensor(values).detach().to("cpu", torch.float64)


def _read_rig(cameras: Any, Ks: Any, count: int, masks: Sequence[Any] | None) -> Rig:
    poses, lenses = _on_host(cameras), _on_host(Ks)
    if poses.shape not in ((count, 3, 4), (count, 4, 4)) or lenses.shape not in ((3, 3), (count, 3, 3)):
        raise InputError(
            f"For {count} photos, cameras must be [{count}, 4, 4] or [{count}, 3, 4], and Ks "
            f"[{count}, 3, 3] or [3, 3]. They are {list(poses.shape)} and {list(lenses.shape)}."
        )
    if masks is not None and len(masks) != count:
        raise InputError(
            f"There are {count} photos, but {len(masks)} masks. Give None for a photo without one."
        )
    turns, lenses = poses[:, :3, :3], lenses.expand(count, 3, 3)
    sound = poses.isfinite().all() & lenses.isfinite().all() & ((turns @ lenses).det().abs() > 0).all()
    if not sound:
        raise InputError("cameras and Ks must be finite, and no rotation or focal length may be zero.")
    return Rig(torch.nn.functional.normalize(turns, dim=1).mT, poses[:, :3, 3], lenses)


def _read_points(points: Any) -> Tensor:
    known = _NONE.points if points is None else _on_host(points)
    if known.dim() != 2 or known.shape[1] != 3:
        raise InputError(f"points must be [P, 3], but is {list(known.shape)}.")
    known = known[:: len(known) // _PROBES + 1]
    return known[known.isfinite().all(1)]


def _read_photo(
    index: int, photo: Any, mask: Any, device: torch.device | str
) -> tuple[Tensor, Tensor | None]:
    pixels = torch.asarray(photo, copy=True).to(device)
    valid = None if mask is None else torch.asarray(mask, copy=True).to(device) != 0
    if pixels.dim() != 3 or pixels.shape[2] != 3 or (valid is not None and valid.shape != pixels.shape[:2]):
        masked = "" if valid is None else f", and its mask {list(valid.shape)}"
        raise InputError(
            f"A photo must be [H, W, 3] and its mask [H, W], but photo {index} is "
            f"{list(pixels.shape)}{masked}."
        )
    if pixels.dtype != torch.uint8 and float(pixels.max()) > 2:
        raise InputError(
            f"Photo {index} reaches {float(pixels.max()):g}. Give photos as uint8, or divide them by 255."
        )
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float(), valid

"""The depth of chosen pixels, by a plane sweep (Collins, 1996) that compares patches by their correlation.

All depths are tried in a small copy of the photos, and the best one is then refined in each larger copy.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate, pad

SMALL, LARGE = 224, 900  # pixels: the longest side of the first copy and of the last one, at most
_SWEPT, _REFINED = 48, 7  # depths tried at first, and in each refinement
_PATCH = (-3.0, -1.0, 1.0, 3.0)  # its samples each way, in pixels
_CLEARLY = 2.0  # times the mismatch of the best depth, for that of the next best
_FLAT = 1e-4  # a patch's summed variance below which it shows only noise
_SAMPLES_AT_ONCE = {"cpu": 2**17, "cuda": 2**24}


class Sight(NamedTuple):
    """A photo, ready to be matched."""

    greys: list[Tensor]  # [1, 1, H + 2, W + 2], the smallest first; NaN on the border and where it is masked
    colors: Tensor  # uint8 [H, W, 3], at the size of the last
    projection: Tensor  # float64 [3, 3], from a direction in the world to the photo, which spans -1 to 1
    centre: Tensor  # float64 [3]


def sight_of(photo: Tensor, mask: Tensor | None, turn: Tensor, centre: Tensor, K: Tensor) -> Sight:
    """`photo` is [H, W, 3], from 0 to 1."""
    height, width = photo.shape[:2]
    planes = photo.permute(2, 0, 1)[None]
    grey = planes.mean(1, keepdim=True)
    if mask is not None:
        grey = grey.masked_fill(~mask, math.nan)
    sizes = [(height, width)]
    while max(sizes[0]) > SMALL:
        sizes.insert(0, ((sizes[0][0] + 1) // 2, (sizes[0][1] + 1) // 2))
    sizes = [size for size in sizes if max(size) <= LARGE]
    greys = [pad(interpolate(grey, size, mode="area"), (1, 1, 1, 1), value=math.nan) for size in sizes]
    colors = (interpolate(planes, sizes[-1], mode="area")[0].permute(1, 2, 0) * 255).round().clamp(0, 255)
    to_unit = K.new_tensor([[2 / width, 0, -1], [0, 2 / height, -1], [0, 0, 1]])
    return Sight(greys, colors.byte(), to_unit @ K @ turn, centre)


def pick_pixels(sight: Sight, count: int, dice: torch.Generator) -> Tensor:
    """[M, 2] rows and columns of the largest copy, drawn by local contrast. No patch touches the mask."""
    grey = sight.greys[-1]
    if min(grey.shape[2:]) < 9:
        return torch.zeros(0, 2, dtype=torch.long, device=grey.device)
    slopes = grey.diff(dim=2)[..., 1:].abs() + grey.diff(dim=3)[:, :, 1:].abs()
    contrast = avg_pool2d(avg_pool2d(slopes, (7, 1), 1), (1, 7), 1)[0, 0].nan_to_num(0.0)
    chances = contrast.flatten() / torch.empty(contrast.numel()).exponential_(generator=dice).to(grey.device)
    drawn = chances.topk(min(count, len(chances)), sorted=False)
    places = drawn.indices[drawn.values > 0].sort().values
    return torch.stack([places // contrast.shape[1], places % contrast.shape[1]], 1) + 3


def match(
    own: Sight, others: Sequence[Sight], pixels: Tensor, far: float, near: float
) -> tuple[Tensor, Tensor]:
    """Each pixel's point [M, 3] in float64, and its correlation. `far` and `near` are inverse depths."""
    spots = ((pixels + 0.5) / pixels.new_tensor(own.colors.shape[:2]) * 2 - 1).flip(1)
    at_once = _SAMPLES_AT_ONCE.get(pixels.device.type, 2**17) // (_SWEPT * len(_PATCH) ** 2)
    warps = [_warp(own, other, spots) for other in others]
    found = [_search(own, others, warps, part, far, near) for part in spots.split(at_once)]
    nearness, correlation = map(torch.cat, zip(*found, strict=True))
    rays = pad(spots, (0, 1), value=1.0).double().cpu() @ own.projection.inverse().T
    return own.centre + rays / nearness.double().cpu()[:, None], correlation.cpu()


def _warp(own: Sight, other: Sight, like: Tensor) -> tuple[Tensor, Tensor]:
    """A spot s of `own` at the inverse depth w lies in `other` at matrix @ (s, 1) + w * shift."""
    matrix, shift = (
        other.projection @ own.projection.inverse(),
        other.projection @ (own.centre - other.centre),
    )
    return matrix.to(like), shift.to(like)


def _search(
    own: Sight,
    others: Sequence[Sight],
    warps: Sequence[tuple[Tensor, Tensor]],
    spots: Tensor,
    far: float,
    near: float,
) -> tuple[Tensor, Tensor]:
    step, middle = (near - far) / (_SWEPT - 1), spots.new_full((len(spots), 1), (far + near) / 2)
    sizes = len(own.greys)
    for tries, level in (_SWEPT, 0), *((_REFINED, level) for level in range(sizes > 1, sizes)):
        tried = middle + step * (torch.arange(tries, device=spots.device) - (tries - 1) / 2)
        grey, taps = own.greys[level], spots.new_tensor(_PATCH)
        offsets = torch.cartesian_prod(taps, taps) * 2 / (spots.new_tensor(grey.shape[:1:-1]) - 2)
        wanted = _sample(grey, (offsets[:, None] + spots)[:, :, None] * _within_border(grey, spots))
        wanted = wanted - wanted.mean(0)
        wanted = wanted / (wanted.square().sum(0) + _FLAT).sqrt()
        scores = torch.stack(
            [
                _correlation(
                    wanted, other.greys[max(level - sizes, -len(other.greys))], *warp, spots, offsets, tried
                )
                for other, warp in zip(others, warps, strict=True)
            ]
        )
        scores = _better_two(scores)
        correlation, best = scores.max(1, keepdim=True)
        if tries == _SWEPT:
            peaked = _stands_out(scores, correlation, best)
        middle, step = tried.gather(1, best), step / 3
    return middle[:, 0], correlation.where(peaked & (middle > 0), -1.0)[:, 0]


def _stands_out(scores: Tensor, correlation: Tensor, best: Tensor) -> Tensor:
    """Whether the best depth is a peak, and clearly better than any other peak, as in Lowe's ratio test."""
    inner = scores[:, 1:-1]
    peaks = inner.where((inner >= scores[:, :-2]) & (inner >= scores[:, 2:]), -1.0)
    rival = pad(peaks, (1, 1), value=-1.0).scatter_(1, best, -1.0).amax(1, keepdim=True)
    return (best > 0) & (best < _SWEPT - 1) & (1 - rival > _CLEARLY * (1 - correlation))


def _correlation(
    wanted: Tensor, grey: Tensor, matrix: Tensor, shift: Tensor, spots: Tensor, offsets: Tensor, tried: Tensor
) -> Tensor:
    """[M, D]. It is -1 where the patch is masked, outside the frame or behind the camera."""
    places = torch.addmm(matrix[:, 2], spots, matrix[:, :2].T)[:, None] + tried[..., None] * shift
    scale = _within_border(grey, spots) / places[..., 2:].clamp(min=1e-6)
    # The samples of a patch come first, so that the sums over them run along whole rows.
    moves = (offsets @ matrix[:2, :2].T).repeat(1, tried.shape[1])[:, None]
    grid = torch.addcmul((places[..., :2] * scale).flatten(1), scale.flatten(1), moves)
    seen = _sample(grey, grid.view(len(offsets), *tried.shape, 2))
    seen -= seen.mean(0)
    return ((seen * wanted).sum(0) / (seen.square_().sum(0) + _FLAT).sqrt()).nan_to_num_(-1.0)


def _better_two(scores: Tensor) -> Tensor:
    """The mean of the two highest along the first axis, since a point may be hidden from the others."""
    best, second = scores[0], torch.full_like(scores[0], -1.0)
    for score in scores[1:]:
        best, second = torch.maximum(best, score), torch.maximum(second, torch.minimum(best, score))
    return (best + second) / 2 if len(scores) > 1 else best


def _within_border(grey: Tensor, like: Tensor) -> Tensor:
    """The factors that take the photo's span from -1 to 1 to that of its bordered copy."""
    return like.new_tensor([(size - 2) / size for size in grey.shape[:1:-1]])


def _sample(grey: Tensor, grid: Tensor) -> Tensor:
    values = grid_sample(grey, grid.view(1, len(grid), -1, 2), padding_mode="border", align_corners=False)
    return values.view(grid.shape[:-1])

"""Where the light of each pixel's ray is stopped: the torch reference, for any device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

MIN_ALPHA = 1 / 255  # gsplat's cut
BEGUN, HALF, OVER = 0.8, 0.5, 0.2  # transmittances. The light from the first to the last is the middle light.
_AT_ONCE = 2**23  # pairs of a pixel and a splat


class Stops(NamedTuple):
    """Each is [H, W]."""

    splats: Tensor  # long: the splat behind which the transmittance first is HALF or less, or -1
    own: Tensor  # the middle light that this splat takes
    taken: Tensor  # the middle light that all splats take
    depths: Tensor  # the sum of that light * the depth of the splat's centre


def find_stops(info: dict[str, Any]) -> Stops:
    """It walks down the lists of all tiles at once, and drops a tile when its middle light is gone."""
    side, ids = info["tile_size"], info["flatten_ids"].long()
    (down, across), starts = info["isect_offsets"].shape[-2:], info["isect_offsets"].flatten().long()
    means2d, conics = info["means2d"].reshape(-1, 2), info["conics"].reshape(-1, 3)
    opacities, depths = info["opacities"].reshape(-1), info["depths"].reshape(-1)
    ends = torch.cat([starts[1:], starts.new_tensor([len(ids)])])
    tiles, pixels = (torch.arange(count, device=ids.device) for count in (down * across, side * side))
    x = (tiles % across * side)[:, None] + pixels % side + 0.5
    y = (tiles // across * side)[:, None] + pixels // side + 0.5
    left, done = ((x < info["width"]) & (y < info["height"])).to(opacities.dtype), 0
    stops = Stops(torch.full_like(left, -1, dtype=torch.long), *left.new_zeros(3, *left.shape))
    while len(tiles := tiles[(starts[tiles] + done < ends[tiles]) & (left[tiles] > OVER).any(1)]):
        count = min(max(_AT_ONCE // (len(tiles) * side * side), 1), 256)
        entries = starts[tiles, None] + torch.arange(done, done + count, device=ids.device)
        splats = ids[entries.clamp(max=len(ids) - 1)]
        (u, v), (a, b, c) = means2d[splats, :, None].unbind(2), conics[splats, :, None].unbind(2)
        dx, dy = x[tiles, None] - u, y[tiles, None] - v
        fall = 0.5 * (a * dx * dx + c * dy * dy) + b * dx * dy
        alphas = (opacities[splats] * (entries < ends[tiles, None]))[..., None] * (-fall).exp()
        passed = 1 - alphas.where((fall >= 0) & (alphas >= MIN_ALPHA), 0.0)
        light = torch.cat([left[tiles, None], passed], 1).cumprod(1)
        taken = -light.clamp(OVER, BEGUN).diff(dim=1)
        stopping = (light[:, :-1] > HALF) & (light[:, 1:] <= HALF)
        stops.splats[tiles] += (stopping * (splats[..., None] + 1)).sum(1)
        stops.own[tiles] += (stopping * taken).sum(1)
        stops.taken[tiles] += taken.sum(1)
        stops.depths[tiles] += (taken * depths[splats, None]).sum(1)
        left[tiles], done = light[:, -1], done + count
    pictures = (
        part.view(down, across, side, side).transpose(1, 2).reshape(down * side, -1) for part in stops
    )
    return Stops(*(picture[: info["height"], : info["width"]] for picture in pictures))

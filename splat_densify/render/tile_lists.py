"""The lists that gsplat's rasterizer blends, with only the tiles in which a splat can colour a pixel.

gsplat lists every tile of a splat's box, and sorts all entries by tile and depth together. Here the splats
are sorted by depth once, and their entries then by the tile alone, as in Faster-GS.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values

TILE = 16
LEAST_LOG_ALPHA = math.log(1 / 255) - 0.01  # gsplat's cut, and room for rounding


class Projected(NamedTuple):
    """What goes with the centres [N, 2] of one camera's splats."""

    radii: Tensor  # [N, 2], or [N] from gsplat 1.4
    depths: Tensor
    conics: Tensor
    opacities: Tensor
    width: int
    height: int

    @property
    def grid(self) -> tuple[int, int]:
        """The tiles down and across."""
        return -(-self.height // TILE), -(-self.width // TILE)


def reference(means2d: Tensor, splats: Projected) -> tuple[Tensor, Tensor]:
    """gsplat's `isect_offsets` [1, down, across] and `flatten_ids`. A splat that is not finite is left out.

    Within a row of tiles, the ellipse of the cut reaches farthest sideways at the height nearest to its tip.
    """
    (down, across), order = splats.grid, splats.depths.sort(stable=True).indices
    x, y = means2d[order].T[..., None]
    a, b, c = splats.conics[order].T[..., None]
    rx, ry = splats.radii[order].view(len(order), -1).expand(-1, 2).T[..., None]
    room = 2 * (splats.opacities[order, None].log() - LEAST_LOG_ALPHA)
    shear = b / a
    rest = (c - shear * b).clamp(min=0)
    tip = -b * (room.clamp(min=0) / (a * c * rest).clamp(min=1e-36)).sqrt()
    rows, columns = (torch.arange(size, device=x.device) for size in (down, across))
    top = rows * TILE + 0.5 - y
    bottom = top + (TILE - 1)

    def end(side: int) -> Tensor:
        dy = (side * tip).clamp(top, bottom)
        return x - shear * dy + side * ((room - rest * dy * dy).clamp(min=0) / a).sqrt()

    reached = (rest * torch.zeros_like(top).clamp(top, bottom).square() <= room) & (rx > 0) & (ry > 0)
    reached &= (
        (x + y + a + b + c + room).isfinite()
        & (rows >= ((y - ry) / TILE).floor())
        & (rows < ((y + ry) / TILE).ceil())
    )
    first = ((end(-1) + 0.5) / TILE - 1).ceil().maximum(((x - rx) / TILE).floor())
    beyond = (((end(1) - 0.5) / TILE).floor() + 1).minimum(((x + rx) / TILE).ceil())
    listed = reached[..., None] & (columns >= first[..., None]) & (columns < beyond[..., None])
    tiles, places = listed.flatten(1).T.nonzero().T
    offsets = torch.searchsorted(
        tiles.contiguous(), torch.arange(down * across, device=x.device), out_int32=True
    )
    return offsets.view(1, down, across), order[places].int()


def trial_splats(device: torch.device, count: int = 151) -> tuple[Tensor, Projected]:
    """Slanted ellipses, some beyond the picture's edges, some culled and one broken."""
    slant, size = (
        trial_values(device, count, phase=1) * 0.95,
        trial_values(device, count, phase=2).abs() * 9 + 1,
    )
    conics = (
        torch.stack([torch.ones_like(size), slant, torch.ones_like(size)], 1)
        / (size * size * (1 - slant * slant))[:, None]
    )
    radii = ((size * 3.33).ceil() * (trial_values(device, count, phase=3) > -0.8)).int()[:, None].repeat(1, 2)
    opacities, depths = trial_values(device, count, phase=4).abs(), trial_values(device, count, phase=5) + 2
    opacities[count // 2] = math.nan
    return trial_values(device, count, 2) * 50 + 35, Projected(radii, depths, conics, opacities, 75, 60)


def _trial(lists: Function, device: torch.device) -> Sequence[Tensor]:
    """By sums that the order changes, since a kernel with a fault may list another number of entries."""
    offsets, ids = lists(*trial_splats(device))
    return offsets.float(), (ids * torch.arange(len(ids), device=device) % 7).sum().float()


tile_lists = Operation(
    "Tile lists", reference, _trial, triton="splat_densify.render.cuda.tile_lists:tile_lists"
)

"""Exact tile lists on a GPU. One kernel counts each splat's tiles, and then lists them from front to back."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.launch import blocks, by_name, launch, own_rows
from splat_densify.render.tile_lists import LEAST_LOG_ALPHA, TILE, Projected

_BLOCK = 64


def tile_lists(means2d: Tensor, splats: Projected) -> tuple[Tensor, Tensor]:
    (down, across), count = splats.grid, len(means2d)
    order = splats.depths.sort(stable=True).indices
    values = {name: getattr(splats, name).contiguous() for name in ("radii", "conics", "opacities")}
    values |= {
        "means2d": means2d.contiguous(),
        "order": order,
        "count": count,
        "down": down,
        "across": across,
    }
    options = {
        "RADII": splats.radii.dim(),
        "LEAST": LEAST_LOG_ALPHA,
        "TILE": TILE,
        "BLOCK": _BLOCK,
        "num_warps": 2,
    }
    key = torch.int16 if down * across < 2**15 else torch.int32  # the sort makes a pass for each byte

    def walk(ends: Tensor, entries: int, fill: bool) -> tuple[Tensor, Tensor]:
        tiles, ids = (means2d.new_empty(entries + 1, dtype=kind) for kind in (key, torch.int32))
        lists = {"ends": ends, "tiles": tiles, "ids": ids, "fill": int(fill)}
        launch(_walk, blocks(count, _BLOCK), *by_name(_walk, values | lists), **options)
        return tiles[:entries], ids[:entries]

    ends = torch.empty_like(order)
    walk(ends, 0, fill=False)
    ends = ends.cumsum(0)
    tiles, ids = walk(ends, int(ends[-1]), fill=True)
    tiles, places = tiles.sort(stable=True)
    offsets = torch.searchsorted(
        tiles, torch.arange(down * across, dtype=key, device=ids.device), out_int32=True
    )
    return offsets.view(1, down, across), ids[places]


@triton.jit
def _clamp(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(x, low), high)


@triton.jit(do_not_specialize=["count", "down", "across", "fill"])
def _walk(
    means2d: tl.tensor, radii: tl.tensor, conics: tl.tensor, opacities: tl.tensor, order: tl.tensor,
    count: tl.tensor, down: tl.tensor, across: tl.tensor, ends: tl.tensor, tiles: tl.tensor, ids: tl.tensor,
    fill: tl.tensor, RADII: tl.constexpr, LEAST: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Without `fill`, `ends` gets each splat's number of tiles. With it, `ends` holds their running sum.

    Both passes are one compiled kernel, so that they round alike.
    """
    places = own_rows(BLOCK)
    inside = places < count
    rows = tl.load(order + places, inside, 0)
    rx = tl.load(radii + RADII * rows, inside, 0).to(tl.float32)
    ry = tl.load(radii + RADII * rows + (RADII - 1), rx > 0, 0).to(tl.float32)
    seen = ry > 0
    x, y = tl.load(means2d + 2 * rows, seen, 0.0), tl.load(means2d + 2 * rows + 1, seen, 0.0)
    a, b = tl.load(conics + 3 * rows, seen, 1.0), tl.load(conics + 3 * rows + 1, seen, 0.0)
    c, opacity = tl.load(conics + 3 * rows + 2, seen, 1.0), tl.load(opacities + rows, seen, 1.0)
    seen = seen & (tl.abs(x + y + a + b + c + opacity) < float("inf")) & (a > 0) & (opacity > 0)
    x, y, a, b, c = (
        tl.where(seen, x, 0.0),
        tl.where(seen, y, 0.0),
        tl.where(seen, a, 1.0),
        tl.where(seen, b, 0.0),
        tl.where(seen, c, 1.0),
    )
    room, shear = 2 * (tl.log(tl.where(seen, opacity, 1.0)) - LEAST), b / a
    rest = tl.maximum(c - shear * b, 0.0)
    tip = -b * tl.sqrt(tl.maximum(room, 0.0) / tl.maximum(a * c * rest, 1e-36))
    left, right = (
        _clamp(tl.floor((x - rx) / TILE), 0.0, across),
        _clamp(tl.ceil((x + rx) / TILE), 0.0, across),
    )
    row = _clamp(tl.floor((y - ry) / TILE), 0.0, down)
    last = tl.where(seen, _clamp(tl.ceil((y + ry) / TILE), 0.0, down), 0.0)
    at = tl.load(ends + places - 1, seen & (places * fill > 0), 0)
    while tl.max(last - row) > 0:
        top = row * TILE + 0.5 - y
        nearest = _clamp(0.0, top, top + (TILE - 1))
        low, high = _clamp(-tip, top, top + (TILE - 1)), _clamp(tip, top, top + (TILE - 1))
        first = x - shear * low - tl.sqrt(tl.maximum(room - rest * low * low, 0.0) / a)
        beyond = x - shear * high + tl.sqrt(tl.maximum(room - rest * high * high, 0.0) / a)
        first, beyond = (
            _clamp(tl.ceil((first + 0.5) / TILE - 1), left, right),
            _clamp(tl.floor((beyond - 0.5) / TILE) + 1, left, right),
        )
        length = tl.where(
            (row < last) & (rest * nearest * nearest <= room), tl.maximum(beyond - first, 0.0), 0.0
        ).to(tl.int64)
        if fill != 0:
            tile = (row * across + first).to(tl.int64)
            done, longest = tl.zeros([], tl.int64), tl.max(length)
            while done < longest:
                tl.store(tiles + at + done, tile + done, done < length)
                tl.store(ids + at + done, rows, done < length)
                done += 1
        at += length
        row += 1
    tl.store(ends + places, at, places < count * (1 - fill))

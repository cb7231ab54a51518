"""Which splats each tile of a picture blends, from front to back, on a GPU.

The splats are sorted by depth once, and their entries then by the tile alone, as in Faster-GS. A list holds
every splat whose box meets the tile: the blend itself drops those that miss its pixels.

The host need not wait to learn how many entries there are. It guesses, and the farthest splats, for which
there was no room, form a `tail` that every tile reads after its own list. A poor guess only costs time.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.launch import blocks, by_name, launch, own_rows
from splat_densify.render.cpu import constants
from splat_densify.render.cuda.ellipse import clamp

TILE = tl.constexpr(constants.TILE)
_BLOCK = 128
SPARE, _FADING = 1.5, 0.95  # on the most entries that a view has needed
_FIRST_LOOKS, _LOOK_EVERY = 32, 128  # in views


class Boxes(NamedTuple):
    """For each splat, in tiles."""

    corners: Tensor  # the first, among those of all cameras
    spans: Tensor  # across
    counts: Tensor  # in all, and zero for a splat that is not seen


class Lists(NamedTuple):
    tiles: Tensor  # [room]: sorted, and after the last entry the number of tiles
    slots: Tensor  # [room]: where in `ids` each of those is
    ids: Tensor  # [room]
    order: Tensor  # all splats, from front to back
    tail: Tensor  # [2]: the range of `order` that is in no list


class Room:
    """Guesses the entries of a view from those of earlier ones, at which it seldom looks."""

    def __init__(self) -> None:
        self._peaks: dict[int, Tensor] = {}  # like the other two, by the picture's rough size
        self._most: dict[int, float] = defaultdict(float)
        self._views: dict[int, int] = defaultdict(int)
        self._count = 0

    def guess(self, ends: Tensor, pixels: int) -> tuple[int, Tensor]:
        """And a number on the device, which the caller must raise to the true `ends[-1]`."""
        size = pixels.bit_length()
        views, grown, self._count = self._views[size], len(ends) != self._count, len(ends)
        self._views[size] += 1
        if not views:
            self._peaks[size] = ends.new_zeros(())
        if views < _FIRST_LOOKS or views % _LOOK_EVERY == 0 or grown:
            self._most[size] = max(_FADING * self._most[size], int(self._peaks[size].maximum(ends[-1])))
            self._peaks[size].zero_()
        return int(SPARE * self._most[size]), self._peaks[size]


def grid_of(width: int, height: int) -> tuple[int, int]:
    """The tiles down and across."""
    return blocks(height, TILE.value), blocks(width, TILE.value)


def tile_lists(
    depths: Tensor, boxes: Boxes, cameras: int, width: int, height: int, guesses: Room | None = None
) -> Lists:
    """All tensors are flat. Without `guesses`, it waits for the device. With them, unseen depths are 0."""
    (down, across), order = grid_of(width, height), depths.sort(stable=True).indices
    ends, tile_count = boxes.counts.index_select(0, order).cumsum(0), cameras * down * across
    if guesses is None or not len(ends):
        room, peak = int(ends[-1]) if len(ends) else 0, ends.new_zeros(())
    else:
        room, peak = guesses.guess(ends, width * height)
    key = torch.int16 if tile_count < 2**15 else torch.int32  # the sort makes a pass for each byte
    tiles, ids, tail = ends.new_empty(room, dtype=key), boxes.counts.new_empty(room), ends.new_empty(2)
    values = {"order": order, "ends": ends, "count": len(ends), "across": across, "tile_count": tile_count}
    values |= {"tiles": tiles, "ids": ids, "room": room, "tail": tail, "peak": peak, **boxes._asdict()}
    launch(_fill, room // _BLOCK + 1, *by_name(_fill, values), BLOCK=_BLOCK, num_warps=4)
    return Lists(*tiles.sort(stable=True), ids, order, tail)


@triton.jit
def store_box(
    corner: tl.tensor, span: tl.tensor, seen: tl.tensor, u: tl.tensor, v: tl.tensor, rx: tl.tensor,
    ry: tl.tensor, camera: tl.tensor, width: tl.tensor, height: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Returns its count of tiles."""
    across, down = (width + TILE - 1) // TILE, (height + TILE - 1) // TILE
    u, v = tl.where(seen, u, 0.0), tl.where(seen, v, 0.0)
    left = clamp(tl.floor((u - rx) * (1 / TILE)), 0.0, across).to(tl.int32)
    top = clamp(tl.floor((v - ry) * (1 / TILE)), 0.0, down).to(tl.int32)
    columns = clamp(tl.ceil((u + rx) * (1 / TILE)), 0.0, across).to(tl.int32) - left
    rows = clamp(tl.ceil((v + ry) * (1 / TILE)), 0.0, down).to(tl.int32) - top
    tl.store(corner, (camera * down + top) * across + left, seen)
    tl.store(span, columns, seen)
    return columns * rows


@triton.jit
def search(values: tl.tensor, count: tl.tensor, bounds: tl.tensor) -> tl.tensor:
    """How many of `count` sorted values lie below each of `bounds`."""
    below, left = tl.zeros(bounds.shape, tl.int32), count
    while left > 0:
        half = (left + 1) >> 1
        below += tl.where(tl.load(values + (below + half - 1)) < bounds, half, 0)
        left -= half
    return below


@triton.jit
def two_searches(
    values: tl.tensor, count: tl.tensor, first: tl.tensor, second: tl.tensor
) -> tuple[tl.tensor, ...]:
    odd = tl.arange(0, 32) % 2 == 1
    found = search(values, count, tl.where(odd, second, first))
    return tl.max(tl.where(odd, 0, found)), tl.max(tl.where(odd, found, 0))


@triton.jit(do_not_specialize=["count", "across", "tile_count", "room"])
def _fill(
    order: tl.tensor, ends: tl.tensor, corners: tl.tensor, spans: tl.tensor, counts: tl.tensor,
    count: tl.tensor, across: tl.tensor, tile_count: tl.tensor, tiles: tl.tensor, ids: tl.tensor,
    room: tl.tensor, tail: tl.tensor, peak: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A thread finds the splat of one entry, so that a huge splat holds nobody up."""
    slots = own_rows(BLOCK)
    places = search(ends, count, slots + 1)
    end = tl.load(ends + places, places < count, 0)
    listed = (end > slots) & (end <= room)
    splats = tl.load(order + places, listed, 0)
    nth, span = (
        (slots - end).to(tl.int32) + tl.load(counts + splats, listed, 0),
        tl.load(spans + splats, listed, 1),
    )
    tile = tl.load(corners + splats, listed, 0) + nth // span * across + nth % span
    tl.store(tiles + slots, tl.where(listed, tile, tile_count), slots < room)
    tl.store(ids + slots, splats, slots < room)
    if tl.program_id(0) == 0:
        total = tl.load(ends + (count - 1), count > 0, 0)
        first, last = two_searches(ends, count, room.to(tl.int64) + 1, total)
        tl.store(tail, first)
        tl.store(tail + 1, tl.where(total > room, last + 1, first))
        tl.store(peak, tl.maximum(tl.load(peak), total))

"""Listing for each tile the splats whose box overlaps it, sorted by depth.

A splat is one Gaussian as one camera sees it. An entry is one splat in one tile's list. A slot is the same,
but counted splat by splat, which is the order in which the backward pass adds them up.
"""

from typing import NamedTuple

import numpy as np

from splat_densify.kernels.jit import claim, inline, kernel, tasks
from splat_densify.kernels.threads import parallel, thread_count
from splat_densify.render.cpu.arrays import Allocate, empty
from splat_densify.render.cpu.constants import TILE

_SPLATS_PER_TASK, _MOST_TASKS = 2048, 32
_DIGIT, _PASSES = 8, 4  # bits that one pass of the radix sort orders, and its passes
_DIGITS = 1 << _DIGIT
_FEW = 24  # entries, which are sorted by insertion


class Tiles(NamedTuple):
    """The lists of all tiles, camera by camera and row by row, each from front to back."""

    across: int
    down: int
    starts: np.ndarray  # [tiles + 1] where each tile's list begins
    order: np.ndarray  # [tiles] the long lists first, so that threads end together
    splats: np.ndarray  # [entries] the splat of each entry
    slots: np.ndarray  # [entries] its slot
    firsts: np.ndarray  # [splats + 1] each splat's first slot


@inline
def _span(centre: float, radius: int, tiles: int) -> tuple[int, int]:
    """The tiles from the first to beyond the last that hold a pixel centre within `radius` of `centre`."""
    low, high = (centre - radius + 0.5) * (1 / TILE), (centre + radius - 0.5) * (1 / TILE) + 1
    return int(min(max(low, 0.0), tiles)), int(min(max(high, 0.0), tiles))


@kernel
def _count(
    counter: np.ndarray, means2d: np.ndarray, radii: np.ndarray, first_splats: np.ndarray, boxes: np.ndarray,
    sizes: np.ndarray,
) -> None:  # fmt: skip
    """Write each splat's first tile, width and entries, and each task's entries by camera, row and column."""
    parts, _, rows, columns = sizes.shape
    for task in tasks(counter, parts):
        own, camera = sizes[task], 0
        own[:] = 0
        for splat in range(
            np.uint64(task * len(radii) // parts), np.uint64((task + 1) * len(radii) // parts)
        ):
            boxes[splat, 2] = 0
            if min(radii[splat, 0], radii[splat, 1]) <= 0:
                continue
            while np.int64(splat) >= first_splats[camera + 1]:
                camera += 1
            left, right = _span(means2d[splat, 0], radii[splat, 0], columns - 1)
            top, bottom = _span(means2d[splat, 1], radii[splat, 1], rows - 1)
            boxes[splat, 0], boxes[splat, 1] = (camera * rows + top) * columns + left, right - left
            boxes[splat, 2] = (right - left) * (bottom - top)
            own[camera, top, left] += 1  # corners, which running sums turn into the box
            own[camera, top, right] -= 1
            own[camera, bottom, left] -= 1
            own[camera, bottom, right] += 1
        for plane in own:
            for row in range(rows):
                running = 0
                for column in range(columns):
                    running += plane[row, column]
                    plane[row, column] = running + (plane[row - 1, column] if row else 0)


@kernel
def _place(sizes: np.ndarray, starts: np.ndarray, first_slots: np.ndarray) -> None:
    """Turn `sizes` into the place of each task's first entry. `first_slots` starts as zeros."""
    parts, cameras, rows, columns = sizes.shape
    tile = position = 0
    for camera in range(cameras):
        for row in range(rows - 1):
            for column in range(columns - 1):
                starts[tile], tile = position, tile + 1
                for task in range(parts):
                    size = sizes[task, camera, row, column]
                    sizes[task, camera, row, column], position = position, position + size
                    first_slots[task + 1] += size
    starts[tile] = position
    for task in range(parts):
        first_slots[task + 1] += first_slots[task]


@kernel
def _fill(
    counter: np.ndarray, boxes: np.ndarray, depth_bits: np.ndarray, columns: int, cursors: np.ndarray,
    first_slots: np.ndarray, items: np.ndarray, owners: np.ndarray, firsts: np.ndarray,
) -> None:  # fmt: skip
    """List the entries as `depth << 32 | slot`."""
    parts = len(cursors)
    for task in tasks(counter, parts):
        own, slot = cursors[task], first_slots[task]
        for splat in range(
            np.uint64(task * len(boxes) // parts), np.uint64((task + 1) * len(boxes) // parts)
        ):
            firsts[splat], signed = slot, depth_bits[splat]
            depth = ((signed ^ (signed >> 31 | 0x80000000)) & 0xFFFFFFFF) << 32
            tile, width, column = boxes[splat, 0], boxes[splat, 1], 0
            for _ in range(boxes[splat, 2]):
                at = np.uint32(tile + column)
                items[np.uint64(own[at])], owners[np.uint64(slot)] = depth | slot, splat
                own[at] += 1
                wrap = column + 1 == width
                tile, column, slot = tile + columns * wrap, (column + 1) * (not wrap), slot + 1
    firsts[len(boxes)] = first_slots[parts]


@inline
def _digit(item: int, place: int) -> np.uint32:
    return np.uint32(np.uint64(item) >> np.uint64(32 + place * _DIGIT)) & np.uint32(_DIGITS - 1)


@inline
def _sorted(items: np.ndarray, spare: np.ndarray, cursors: np.ndarray) -> bool:
    """Sort by depth and then by slot. Says whether the result is in `spare`, and not in `items`."""
    if len(items) <= _FEW:
        for end in range(1, len(items)):
            item, at = items[end], end
            while at and np.uint64(items[at - 1]) > np.uint64(item):
                items[at], at = items[at - 1], at - 1
            items[at] = item
        return False
    cursors[:], swapped = 0, False
    for item in items:
        for place in range(_PASSES):
            cursors[place, _digit(item, place)] += 1
    for place in range(_PASSES):
        cursor, position = cursors[place], 0
        if cursor[_digit(items[0], place)] == len(items):
            continue
        for digit in range(_DIGITS):
            cursor[digit], position = position, position + cursor[digit]
        for item in items:
            digit = _digit(item, place)
            spare[np.uint32(cursor[digit])] = item
            cursor[digit] += 1
        items, spare, swapped = spare, items, not swapped
    return swapped


@kernel
def _sort(
    counter: np.ndarray, order: np.ndarray, starts: np.ndarray, items: np.ndarray, owners: np.ndarray,
    workers: np.ndarray, spares: np.ndarray, cursors: np.ndarray, splats: np.ndarray, slots: np.ndarray,
) -> None:  # fmt: skip
    worker = claim(workers)
    for task in tasks(counter, len(order)):
        low, high = starts[order[task]], starts[order[task] + 1]
        entry, own, spare = np.uint64(low), items[low:high], spares[worker][: high - low]
        for item in spare if _sorted(own, spare, cursors[worker]) else own:
            slots[entry], splats[entry] = np.uint32(item), owners[np.uint32(item)]
            entry += np.uint64(1)


def bin_splats(
    means2d: np.ndarray,
    radii: np.ndarray,
    depths: np.ndarray,
    first_splats: np.ndarray,
    width: int,
    height: int,
    new: Allocate = empty,
) -> Tiles:
    """Bin flat arrays of splats, of which camera c owns those from `first_splats[c]` to the next one's."""
    cameras, across, down = len(first_splats) - 1, -(-width // TILE), -(-height // TILE)
    count, threads = len(radii), thread_count()
    parts = min(count // _SPLATS_PER_TASK + 1, _MOST_TASKS)
    boxes, sizes = new(count, 3, dtype=np.int32), new(parts, cameras, down + 1, across + 1, dtype=np.int64)
    parallel(_count, parts, means2d, radii, first_splats, boxes, sizes)
    starts, first_slots = np.empty(cameras * down * across + 1, np.int64), np.zeros(parts + 1, np.int64)
    _place(sizes, starts, first_slots)
    if (entries := int(starts[-1])) >= 2**31:
        raise MemoryError(f"the Gaussians overlap tiles {entries:,} times; render fewer cameras at once")
    items, firsts = new(entries, dtype=np.int64), new(count + 1, dtype=np.int32)
    owners, splats, slots = (new(entries, dtype=np.int32) for _ in range(3))
    listing = across + 1, sizes.reshape(parts, -1), first_slots, items, owners, firsts
    parallel(_fill, parts, boxes, depths.view(np.int32), *listing)
    lengths = starts[1:] - starts[:-1]
    order = (-lengths).argsort()
    room = (
        new(threads, int(lengths[order[0]]), dtype=np.int64),
        new(threads, _PASSES, _DIGITS, dtype=np.int32),
    )
    parallel(_sort, len(order), order, starts, items, owners, np.zeros(1, np.int64), *room, splats, slots)
    return Tiles(across, down, starts, order, splats, slots, firsts)


def packed_keys(tiles: Tiles, depths: np.ndarray) -> np.ndarray:
    """[entries]: camera, tile and depth, packed like gsplat's `isect_ids`."""
    per_camera = tiles.across * tiles.down
    camera, tile = np.divmod(np.arange(len(tiles.order)), per_camera)
    places = (camera << per_camera.bit_length() | tile) << 32
    return places.repeat(np.diff(tiles.starts)) | depths.view(np.uint32).take(tiles.splats)

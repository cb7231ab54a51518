"""The votes on the backdrop on a GPU: one pass counts the cells, and a second one votes."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from splat_densify.densify.evidence.cover import CELLS, MOSTLY, Screen
from splat_densify.kernels.launch import all_float32, blocks, launch, own_rows

_BLOCK, _ROOM = 512, 256  # splats in a program, and room for the cells
_COPIES = 32  # of the counts, so that neighbouring threads do not queue for one cell


def vote(centres: Tensor, screen: Screen, backdrop: Tensor, cover: Tensor) -> Any:
    if screen.cameras > 1 or screen.ids is not None or not all_float32(centres, backdrop, cover):
        return NotImplemented
    splats = centres.contiguous(), screen.radii.contiguous(), len(cover)
    picture = screen.width - 1.0, screen.height - 1.0, screen.side
    layout = {
        "RADII": 2 if screen.radii.dim() == centres.dim() else 1,
        "CELLS": CELLS,
        "ROOM": _ROOM,
        "BLOCK": _BLOCK,
    }
    programs, counts = blocks(len(cover), _BLOCK), cover.new_zeros(_COPIES, _ROOM)
    launch(_count_cells, programs, *splats, *picture, backdrop, counts, COPIES=_COPIES, **layout)
    launch(
        _vote, programs, *splats, *picture, counts.sum(0), screen.dense_share, cover, MOSTLY=MOSTLY, **layout
    )
    return None


@triton.jit
def _cells(
    centres: tl.tensor, radii: tl.tensor, rows: tl.tensor, count: tl.tensor, right: tl.tensor,
    bottom: tl.tensor, side: tl.tensor, RADII: tl.constexpr, CELLS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Each splat's cell, whether it is seen, and whether its centre lies in the picture."""
    seen = tl.load(radii + RADII * rows, rows < count, 0) > 0
    seen = tl.load(radii + RADII * rows + (RADII - 1), seen, 0) > 0
    x, y = tl.load(centres + 2 * rows, seen, 0.0), tl.load(centres + 2 * rows + 1, seen, 0.0)
    x, y = tl.where(x == x, x, 0.0), tl.where(y == y, y, 0.0)
    column, row = tl.minimum(tl.maximum(x, 0.0), right), tl.minimum(tl.maximum(y, 0.0), bottom)
    return (row / side).to(tl.int32) * CELLS + (column / side).to(tl.int32), seen, (x == column) & (y == row)


@triton.jit(do_not_specialize=["count"])
def _count_cells(
    centres: tl.tensor, radii: tl.tensor, count: tl.tensor, right: tl.tensor, bottom: tl.tensor,
    side: tl.tensor, backdrop: tl.tensor, counts: tl.tensor,
    COPIES: tl.constexpr, RADII: tl.constexpr, CELLS: tl.constexpr, ROOM: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(BLOCK)
    cells, seen, inside = _cells(centres, radii, rows, count, right, bottom, side, RADII, CELLS)
    counted = tl.load(backdrop + rows, seen & inside, 1.0) == 0
    tl.atomic_add(counts + rows % COPIES * ROOM + cells, counted.to(tl.float32), counted, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _vote(
    centres: tl.tensor, radii: tl.tensor, count: tl.tensor, right: tl.tensor, bottom: tl.tensor,
    side: tl.tensor, counts: tl.tensor, dense_share: tl.tensor, cover: tl.tensor,
    MOSTLY: tl.constexpr, RADII: tl.constexpr, CELLS: tl.constexpr, ROOM: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(BLOCK)
    cells, seen, _ = _cells(centres, radii, rows, count, right, bottom, side, RADII, CELLS)
    dense = tl.load(counts + cells, seen, 0.0) > tl.sum(tl.load(counts + tl.arange(0, ROOM))) * dense_share
    tl.store(cover + rows, tl.load(cover + rows, seen, 0.0) + (dense.to(tl.float32) - MOSTLY), seen)

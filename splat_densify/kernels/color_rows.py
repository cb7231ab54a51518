"""One Gaussian's higher harmonics, up to 15 of three channels each, as three vectors of lanes."""

from typing import Any

from splat_densify.kernels.jit import inline
from splat_densify.kernels.memory import (
    load,
    load_rows,
    load_some,
    scratch,
    store,
    store_first,
    store_rows,
    store_some,
)
from splat_densify.kernels.simd import LANES, Lanes

FULL = 15  # harmonics at degree 3
_ROOM = 3 * LANES
_TAIL = 3 * FULL - 2 * LANES  # values in the last vector of their row


@inline
def load_row(array: Any, at: int, width: int) -> Any:
    """Idle lanes hold zeros."""
    first, second = load_some(array, at, width), load_some(array, at + LANES, width - LANES)
    return first, second, load_some(array, at + 2 * LANES, width - 2 * LANES)


@inline
def store_row(array: Any, at: int, width: int, row: Any) -> None:
    """The usual width does without a masked store, which is slow."""
    store_some(array, at, width, row[0])
    store_some(array, at + LANES, width - LANES, row[1])
    if width == 3 * FULL:
        store_first(array, at + 2 * LANES, _TAIL, row[2])
    else:
        store_some(array, at + 2 * LANES, width - 2 * LANES, row[2])


@inline
def interleaved(red: Lanes, green: Lanes, blue: Lanes) -> Any:
    room = scratch(_ROOM)
    store_rows(room, 0, LANES, (red, green, blue))
    return load(room, 0), load(room, LANES), load(room, 2 * LANES)


@inline
def by_channel(a: Lanes, b: Lanes, c: Lanes) -> Any:
    """The reverse of `interleaved`."""
    room = scratch(_ROOM)
    store(room, 0, a)
    store(room, LANES, b)
    store(room, 2 * LANES, c)
    return load_rows(room, 0, LANES, 3)

"""One blending job: its tile lists, its forward pass, and what its backward pass needs from that."""

from typing import Any, NamedTuple

import numpy as np

from splat_densify.kernels.simd import LANES
from splat_densify.kernels.threads import parallel, thread_count
from splat_densify.render.cpu.arrays import Allocate, empty
from splat_densify.render.cpu.backward import COLOR, blend_backward, collect
from splat_densify.render.cpu.constants import GAUSSIANS_PER_TASK, TILE_PIXELS
from splat_densify.render.cpu.forward import blend
from splat_densify.render.cpu.tiles import Tiles


class Gradients(NamedTuple):
    means2d: np.ndarray
    abs_means2d: np.ndarray
    conics: np.ndarray
    opacities: np.ndarray
    colors: np.ndarray


class Sums(NamedTuple):
    """The result of a backward pass, for `backward.splat_sum`."""

    values: np.ndarray  # [slots, a multiple of sixteen]
    used: np.ndarray  # [slots], 1 where `values` was written
    firsts: np.ndarray


def three_or_more(channels: np.ndarray) -> np.ndarray:
    missing = 3 - channels.shape[-1]
    return np.pad(channels, [(0, 0)] * (channels.ndim - 1) + [(0, missing)]) if missing > 0 else channels


def split_channels(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[C, H, W, D] as the kernels have it: the first three channels, and the others [C, D - 3, H, W]."""
    images = three_or_more(images)
    return np.ascontiguousarray(images[..., :3]), np.ascontiguousarray(np.moveaxis(images[..., 3:], -1, 1))


class Raster:
    """Blends flat arrays of splats. It keeps its own copy of the result, so callers may edit theirs."""

    def __init__(self, tiles: Tiles, cameras: int, width: int, height: int, new: Allocate = empty) -> None:
        self._tiles, self._new = tiles, new
        self._shape = cameras, height, width
        self._reached = new(len(tiles.splats), dtype=np.int64).view(np.uint64)

    def forward(self, table: np.ndarray, colors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `split_channels` of the images, and the alphas [C, H, W, 1]. `table` is `footprint`'s."""
        self._table, self._colors, new = table, colors, self._new
        (cameras, height, width), channels, tiles = self._shape, colors.shape[1], len(self._tiles.order)
        self._states = new(tiles, channels + 1, TILE_PIXELS)
        pictures = new(*self._shape, 3), new(cameras, channels - 3, height, width), new(*self._shape, 1)
        parallel(blend, tiles, *self._inputs(colors), self._states, *pictures)
        return pictures

    def backward(self, d_images: np.ndarray, d_others: np.ndarray, d_alphas: np.ndarray | None) -> Sums:
        return self._backward(self._colors, self._states, d_images, d_others, d_alphas)

    def collect(self, sums: Sums, opacities: np.ndarray, channels: int) -> Gradients:
        count = len(self._table)
        result = Gradients(
            empty(count, 2), empty(count, 2), empty(count, 3), empty(count), empty(count, channels)
        )
        parallel(collect, count // GAUSSIANS_PER_TASK, *sums, opacities, *result)
        return result

    def weighted_sums(self, maps: np.ndarray) -> np.ndarray:
        """Per splat, the sum over pixels of blend weight * map: the gradient of colours that are zero."""
        count, channels = len(self._table), max(3, maps.shape[-1])
        colors = np.zeros((count, channels), np.float32)
        states = np.zeros((len(self._tiles.order), channels + 1, TILE_PIXELS), np.float32)
        sums = self._backward(colors, states, *split_channels(maps), None)
        return self.collect(sums, np.zeros(count, np.float32), maps.shape[-1]).colors

    def _inputs(self, colors: np.ndarray) -> tuple[Any, ...]:
        """The arguments with which both blending kernels begin."""
        wide, tiles = None if colors.shape[1] == 3 else colors.shape[1], self._tiles
        return self._table, colors, wide, tiles.order, tiles.starts, tiles.splats, self._reached

    def _backward(
        self,
        colors: np.ndarray,
        states: np.ndarray,
        d_images: np.ndarray,
        d_others: np.ndarray,
        d_alphas: np.ndarray | None,
    ) -> Sums:
        channels, slots, new = colors.shape[1], len(self._reached), self._new
        values, used = new(slots, -(-(COLOR + channels) // LANES) * LANES), new(slots, dtype=np.uint8)
        parallel(
            blend_backward,
            len(self._tiles.order),
            *self._inputs(colors),
            *(states, d_images, d_others, new(self._shape[0], 0, 0, 1) if d_alphas is None else d_alphas),
            np.zeros(1, np.int64),
            new(thread_count(), channels + 1 + channels * LANES // TILE_PIXELS, TILE_PIXELS),
            *(self._tiles.slots, used, values),
        )
        return Sums(values, used, self._tiles.firsts)

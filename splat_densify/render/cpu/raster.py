"""One blending job: its tile lists, its forward pass, and what its backward pass needs from that."""

import numpy as np

from splat_densify.kernels.simd import LANES
from splat_densify.kernels.threads import parallel, thread_count
from splat_densify.render.cpu.arrays import Allocate, empty
from splat_densify.render.cpu.backward import COLOR, Gradients, Sums, blend_backward, collect
from splat_densify.render.cpu.constants import GAUSSIANS_PER_TASK, TILE_PIXELS
from splat_densify.render.cpu.forward import Blending, Pictures, blend
from splat_densify.render.cpu.tiles import Tiles


def three_or_more(channels: np.ndarray) -> np.ndarray:
    missing = 3 - channels.shape[-1]
    return np.pad(channels, [(0, 0)] * (channels.ndim - 1) + [(0, missing)]) if missing > 0 else channels


def split_channels(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[C, H, W, D] as the kernels have it: the first three channels, and the others [C, D - 3, H, W]."""
    images = three_or_more(images)
    return np.ascontiguousarray(images[..., :3]), np.ascontiguousarray(np.moveaxis(images[..., 3:], -1, 1))


def _wide(colors: np.ndarray) -> int | None:
    return None if colors.shape[1] == 3 else colors.shape[1]


class Raster:
    """Blends flat arrays of splats. It keeps its own copy of the result, so callers may edit theirs."""

    def __init__(self, tiles: Tiles, cameras: int, width: int, height: int, new: Allocate = empty) -> None:
        self._tiles, self._new = tiles, new
        self._shape = cameras, height, width

    def forward(self, table: np.ndarray, colors: np.ndarray) -> Pictures:
        """`table` is `footprint`'s."""
        (cameras, height, width), channels, tiles, new = self._shape, colors.shape[1], self._tiles, self._new
        reached = new(len(tiles.splats), dtype=np.int64).view(np.uint64)
        self._blending = Blending(table, colors, reached, new(len(tiles.order), channels + 1, TILE_PIXELS))
        pictures = Pictures(
            new(*self._shape, 3), new(cameras, channels - 3, height, width), new(*self._shape, 1)
        )
        parallel(blend, len(tiles.order), tiles, self._blending, _wide(colors), pictures)
        return pictures

    def backward(
        self, d_images: np.ndarray, d_others: np.ndarray, d_alphas: np.ndarray | None, absgrad: bool
    ) -> Sums:
        return self._backward(self._blending, d_images, d_others, d_alphas, absgrad)

    def collect(self, sums: Sums, opacities: np.ndarray, channels: int) -> Gradients:
        count = len(opacities)
        result = Gradients(
            empty(count, 2), empty(count, 2), empty(count, 3), empty(count), empty(count, channels)
        )
        parallel(collect, count // GAUSSIANS_PER_TASK, sums, opacities, result)
        return result

    def weighted_sums(self, maps: np.ndarray) -> np.ndarray:
        """Per splat, the sum over pixels of blend weight * map: the gradient of colours that are zero."""
        count, channels = len(self._blending.table), max(3, maps.shape[-1])
        black = self._blending._replace(
            colors=np.zeros((count, channels), np.float32),
            states=np.zeros((len(self._tiles.order), channels + 1, TILE_PIXELS), np.float32),
        )
        sums = self._backward(black, *split_channels(maps), None, absgrad=False)
        return self.collect(sums, np.zeros(count, np.float32), maps.shape[-1]).colors

    def _backward(
        self,
        blending: Blending,
        d_images: np.ndarray,
        d_others: np.ndarray,
        d_alphas: np.ndarray | None,
        absgrad: bool,
    ) -> Sums:
        tiles, channels, slots, new = self._tiles, blending.colors.shape[1], len(blending.reached), self._new
        d_pictures = Pictures(
            d_images, d_others, new(len(d_images), 0, 0, 1) if d_alphas is None else d_alphas
        )
        width = -(-(COLOR + channels) // LANES) * LANES
        sums = Sums(new(slots, width), new(slots, dtype=np.uint8), tiles.firsts)
        workspace = new(thread_count(), channels + 1 + channels * LANES // TILE_PIXELS, TILE_PIXELS)
        inputs = tiles, blending, _wide(blending.colors), d_pictures, absgrad
        parallel(blend_backward, len(tiles.order), *inputs, sums, np.zeros(1, np.int64), workspace)
        return sums

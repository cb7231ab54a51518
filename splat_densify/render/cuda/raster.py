"""One blending job on a GPU: its tile lists, and the launches of `blend.py`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from splat_densify.kernels.launch import blocks, by_name, launch
from splat_densify.render.cuda import blend
from splat_densify.render.cuda.tile_lists import Lists

PAIRS, SUMS, COLOR = blend.PAIRS.value, blend.SUMS.value, blend.COLOR.value


class Pictures(NamedTuple):
    """Or their gradients. Each has the cameras, rows and columns in that order."""

    images: Tensor  # of three channels
    fourths: Tensor | None
    alphas: Tensor | None


def new_table(like: Tensor, count: int) -> Tensor:
    """For `blend.store_splat`. Idle threads read its first row."""
    return like.new_empty(max(count, 1), PAIRS, dtype=torch.int64)


class Raster:
    def __init__(self, lists: Lists, cameras: int, width: int, height: int) -> None:
        self._shape = cameras, height, width
        self._values = {**lists._asdict(), "room": len(lists.ids), "width": width, "height": height}
        self._count = len(lists.order)

    def forward(self, table: Tensor, fourth: bool) -> Pictures:
        def new(channels: int) -> Tensor:
            return table.new_empty(*self._shape, channels, dtype=torch.float32)

        self._table, pictures = table, Pictures(new(3), new(1) if fourth else None, new(1))
        self._launch(blend.forward, {"table": table, **_named(pictures)}, FOURTH=fourth)
        return pictures

    def backward(self, table: Tensor, pictures: Pictures, d: Pictures, sums: Tensor, absgrad: bool) -> None:
        """Add to `sums` [splats, SUMS]."""
        values = {"table": table, "sums": sums, "by_alpha": int(d.alphas is not None)}
        values |= _named(pictures) | _named(d, "d_")
        self._launch(blend.backward, values, FOURTH=d.fourths is not None, ABSGRAD=absgrad)

    def weighted_sums(self, maps: Tensor) -> Tensor:
        """Per splat, the sum over pixels of blend weight * `maps` [C, H, W, D]: a gradient of its colours."""
        parts = []
        for part in maps.split(4, -1):
            sums, pictures = maps.new_zeros(self._count, SUMS), as_pictures(part, None)
            self.backward(self._table, pictures, pictures, sums, absgrad=False)
            parts.append(sums[:, COLOR : COLOR + part.shape[-1]])
        return torch.cat(parts, 1)

    def _launch(self, kernel: Any, values: dict[str, Any], **options: bool) -> None:
        cameras, height, width = self._shape
        patches = cameras * blocks(height, blend.HIGH.value) * blocks(width, blend.WIDE.value)
        launch(kernel, patches, *by_name(kernel, self._values | values), **options, num_warps=1)


def as_pictures(images: Tensor, alphas: Tensor | None) -> Pictures:
    """From one to four channels."""
    if (channels := images.shape[-1]) < 3:
        images = torch.nn.functional.pad(images, (0, 3 - channels))
    return Pictures(images[..., :3], images[..., 3:] if channels == 4 else None, alphas)


def _named(pictures: Pictures, prefix: str = "") -> dict[str, Any]:
    """A picture that is missing is never touched, so another stands in."""
    given = {
        name: picture.contiguous() for name, picture in pictures._asdict().items() if picture is not None
    }
    return {prefix + name: given.get(name, given["images"]) for name in Pictures._fields}

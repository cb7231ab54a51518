"""Our own back end for a GPU, in Triton. It needs none of gsplat's kernels."""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.launch import blocks, by_name, launch, own_rows
from splat_densify.render.back_end import Options, Rendering, Scene
from splat_densify.render.checks import check_inputs
from splat_densify.render.cuda import blend
from splat_densify.render.cuda.blend import PAIRS, store_splat
from splat_densify.render.cuda.drawer import draw
from splat_densify.render.cuda.ellipse import triple
from splat_densify.render.cuda.projection import project
from splat_densify.render.cuda.raster import COLOR, SUMS, Pictures, Raster, as_pictures, new_table
from splat_densify.render.cuda.tile_lists import TILE, Boxes, Room, grid_of, store_box, tile_lists
from splat_densify.render.in_view import Model, Picture, Shot
from splat_densify.render.stages import Splats, render_in_stages

_BLOCK = 128


class Triton:
    def __init__(self) -> None:
        self._guesses = Room()

    def rasterize(self, scene: Scene, options: Options) -> Rendering:
        return rasterize(scene, options)

    def draw(self, model: Model, shot: Shot) -> Picture:
        return draw(model, shot, self._guesses)


def rasterize(scene: Scene, options: Options) -> Rendering:
    check_inputs(scene, options)
    return render_in_stages(scene, options, project(scene, options), partial(_blend, scene, options))


def _blend(
    scene: Scene, options: Options, splats: Splats, channels: Tensor, rows: Tensor | None
) -> Rendering:
    cameras, width, height, count = (
        len(scene.viewmats),
        int(scene.width),
        int(scene.height),
        splats.depths.numel(),
    )
    boxes = Boxes(*(splats.radii.new_empty(count) for _ in Boxes._fields))
    values = {
        name: tensor.detach().contiguous() for name, tensor in splats._asdict().items() if name != "conics"
    }
    values |= {
        "count": count,
        "gaussians": len(scene.means),
        "width": width,
        "height": height,
        **boxes._asdict(),
    }
    values |= {"rows": boxes.counts if rows is None else rows}
    tables = []
    for part in channels.detach().split(4, -1):  # the blend takes four channels at a time
        tables.append(new_table(part, count))
        given = values | {"colors": part.contiguous(), "channels": part.shape[-1], "table": tables[-1]}
        launch(
            _tabulate,
            blocks(count, _BLOCK),
            *by_name(_tabulate, given),
            PACKED=rows is not None,
            BLOCK=_BLOCK,
        )
    depths = values["depths"].flatten()
    lists = tile_lists(depths, boxes, cameras, width, height)
    raster = Raster(lists, cameras, width, height)
    learned = splats.means2d, splats.forms, splats.opacities, channels
    images, alphas = _Blend.apply(*learned, raster, tables, options.absgrad)

    (down, across), ids = grid_of(width, height), lists.ids[lists.slots]
    every = torch.arange(cameras * down * across, dtype=lists.tiles.dtype, device=ids.device)
    tiles = lists.tiles.long()
    if cameras > 1:  # gsplat gives the camera bits of its own
        tiles = tiles // (down * across) << (down * across).bit_length() | tiles % (down * across)
    info: dict[str, Any] = {
        "tiles_per_gauss": boxes.counts.view(splats.depths.shape),
        "isect_ids": tiles << 32 | depths.view(torch.int32).index_select(0, ids),
        "flatten_ids": ids,
        "tile_size": TILE.value,
        "isect_offsets": torch.searchsorted(lists.tiles, every, out_int32=True).view(cameras, down, across),
    }
    info["flatten_ids"].weighted_sums = raster.weighted_sums  # without adding a key that gsplat does not have
    return images, alphas, info


class _Blend(torch.autograd.Function):
    """With `absgrad`, backward sets `means2d.absgrad`, as in gsplat."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        means2d, _, opacities, channels, ctx.raster, ctx.tables, ctx.absgrad = arguments
        ctx.widths = [part.shape[-1] for part in channels.split(4, -1)]
        ctx.pictures = [
            ctx.raster.forward(table, width == 4) for table, width in zip(ctx.tables, ctx.widths, strict=True)
        ]
        ctx.save_for_backward(means2d, opacities)
        parts = [part for pictures in ctx.pictures for part in pictures[:2] if part is not None]
        parts[-1] = parts[-1][..., : ctx.widths[-1]]
        return torch.cat(parts, -1), ctx.pictures[0].alphas.clone()  # copies, so callers may edit them

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_images: Tensor, d_alphas: Tensor) -> tuple[Tensor | None, ...]:
        means2d, opacities = ctx.saved_tensors
        sums = means2d.new_zeros(len(ctx.tables), *opacities.shape, SUMS)
        for i, d_part in enumerate(d_images.split(4, -1)):
            d: Pictures = as_pictures(d_part, None if i else d_alphas)
            ctx.raster.backward(ctx.tables[i], ctx.pictures[i], d, sums[i], ctx.absgrad)
        d_colors = torch.cat([sums[i, ..., COLOR : COLOR + width] for i, width in enumerate(ctx.widths)], -1)
        columns = (blend.ABS_MEAN.value, blend.FORM.value, blend.LOG_OPACITY.value, COLOR)
        total = sums[0] if len(sums) == 1 else sums.sum(0)
        d_means2d, absgrad, d_forms, d_levels, _ = total.tensor_split(columns, -1)
        if ctx.absgrad:
            means2d.absgrad = absgrad.contiguous()
        d_opacities = torch.where(opacities > 0, d_levels[..., 0] / opacities, 0)
        return d_means2d.contiguous(), d_forms, d_opacities, d_colors, None, None, None


@triton.jit(do_not_specialize=["count", "gaussians", "channels", "width", "height"])
def _tabulate(
    radii: tl.tensor, means2d: tl.tensor, forms: tl.tensor, opacities: tl.tensor, colors: tl.tensor,
    rows: tl.tensor, count: tl.tensor, gaussians: tl.tensor, channels: tl.tensor, width: tl.tensor,
    height: tl.tensor, table: tl.tensor, corners: tl.tensor, spans: tl.tensor, counts: tl.tensor,
    PACKED: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Each splat's row of the table, and its box."""
    at = own_rows(BLOCK)
    rx, ry = tl.load(radii + 2 * at, at < count, 0), tl.load(radii + 2 * at + 1, at < count, 0)
    seen = rx > 0
    camera = (tl.load(rows + at, seen, 0) if PACKED else at).to(tl.int32) // gaussians
    u, v = tl.load(means2d + 2 * at, seen, 0.0), tl.load(means2d + 2 * at + 1, seen, 0.0)
    tiles = store_box(
        corners + at, spans + at, seen, u, v, rx.to(tl.float32), ry.to(tl.float32), camera, width, height
    )
    tl.store(counts + at, tiles, at < count)
    narrow, shear, flat = triple(forms + 3 * at, seen)
    color, stored = colors + at * channels, tl.where(seen, channels, 0)
    red, green = tl.load(color, stored > 0, 0.0), tl.load(color + 1, stored > 1, 0.0)
    blue, fourth = tl.load(color + 2, stored > 2, 0.0), tl.load(color + 3, stored > 3, 0.0)
    opacity = tl.load(opacities + at, seen, 1.0)
    store_splat(table + at * PAIRS, seen, u, v, narrow, shear, flat, opacity, red, green, blue, fourth)

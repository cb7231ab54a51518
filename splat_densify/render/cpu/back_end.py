"""The CPU's back end: the stages in order, with gsplat's return values."""

from functools import partial
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from splat_densify.render.back_end import Options, Rendering, Scene
from splat_densify.render.channels import RasterizeMode, RenderMode
from splat_densify.render.checks import check_inputs
from splat_densify.render.cpu.arrays import Arena, as_array
from splat_densify.render.cpu.autograd import Blend, Project
from splat_densify.render.cpu.constants import TILE
from splat_densify.render.cpu.drawer import draw
from splat_densify.render.cpu.ellipse import Frustum
from splat_densify.render.cpu.raster import Raster
from splat_densify.render.cpu.tiles import bin_splats, packed_keys
from splat_densify.render.in_view import Model, Picture, Shot
from splat_densify.render.stages import Splats, render_in_stages


class Cpu:
    def __init__(self) -> None:
        self._arena = Arena()

    def rasterize(self, scene: Scene, options: Options) -> Rendering:
        _refuse_unsupported(scene, options)
        check_inputs(scene, options)
        return render_in_stages(scene, options, _project(scene, options), partial(_blend, scene, options))

    def draw(self, model: Model, shot: Shot) -> Picture:
        return draw(model, shot, self._arena)

    def blend_weights(self, info: dict[str, Any], maps: Tensor, count: int) -> Tensor:
        ids, shape = info["gaussian_ids"], info["depths"].shape
        padded = info["flatten_ids"].raster.weighted_sums(as_array(maps))  # `draw` fills its last group
        sums = torch.from_numpy(padded[: shape.numel()]).reshape(*shape, maps.shape[-1])
        return sums.sum(0) if ids is None else sums.new_zeros(count, sums.shape[-1]).index_add_(0, ids, sums)


def _refuse_unsupported(scene: Scene, options: Options) -> None:
    if "sparse_grad" in options.rare and not options.packed:
        raise ValueError("sparse_grad needs packed=True")
    if others := [name for name in options.rare if name not in ("sparse_grad", "segmented")]:
        raise NotImplementedError(
            f"the CPU rasterizer does not support {', '.join(others)}; use CUDA tensors"
        )
    for name, known in ("render_mode", RenderMode), ("rasterize_mode", RasterizeMode):
        if (mode := getattr(options, name)) not in get_args(known):
            raise NotImplementedError(f"the CPU rasterizer does not support {name}={mode!r}")


def _project(scene: Scene, options: Options) -> tuple[Tensor, ...]:
    limits = map(float, (options.eps2d, options.near_plane, options.far_plane, options.radius_clip))
    antialiased, sparse = options.rasterize_mode == "antialiased", "sparse_grad" in options.rare
    frustum = Frustum._make((int(scene.width), int(scene.height), *limits, antialiased))
    return Project.apply(*scene[:3], scene.viewmats, scene.Ks, scene.opacities, frustum, sparse)


def _blend(
    scene: Scene, options: Options, splats: Splats, channels: Tensor, rows: Tensor | None
) -> Rendering:
    cameras, width, height = len(scene.viewmats), int(scene.width), int(scene.height)
    first_splats = np.arange(cameras + 1) * len(scene.means)
    if rows is not None:
        first_splats = np.searchsorted(rows.numpy(), first_splats)
    means2d, radii = (as_array(pairs).reshape(-1, 2) for pairs in (splats.means2d, splats.radii))
    depths = as_array(splats.depths).reshape(-1)
    tiles = bin_splats(means2d, radii, depths, first_splats, width, height)
    raster = Raster(tiles, cameras, width, height)
    images, alphas = Blend.apply(
        splats.means2d, splats.forms, splats.opacities, channels, raster, options.absgrad
    )

    flatten_ids: Any = torch.from_numpy(tiles.splats)
    flatten_ids.raster = raster  # for `blend_weights`, without adding a key that gsplat does not have
    offsets = tiles.starts[:-1].astype(np.int32).reshape(cameras, tiles.down, tiles.across)
    lists = {
        "tiles_per_gauss": torch.from_numpy(np.diff(tiles.firsts).reshape(splats.depths.shape)),
        "isect_ids": torch.from_numpy(packed_keys(tiles, depths)),
        "flatten_ids": flatten_ids,
        "tile_size": TILE,
        "isect_offsets": torch.from_numpy(offsets),
    }
    return images, alphas, lists

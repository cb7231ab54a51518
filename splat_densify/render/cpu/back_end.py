"""The CPU's back end: the stages in order, with gsplat's return values."""

from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from splat_densify.render.back_end import Options, Rendering, Scene
from splat_densify.render.channels import RasterizeMode, RenderMode, finish_depth, to_blend
from splat_densify.render.checks import check_inputs
from splat_densify.render.cpu.arrays import Arena, as_array
from splat_densify.render.cpu.autograd import Blend, Project, shade_on_cpu
from splat_densify.render.cpu.constants import TILE
from splat_densify.render.cpu.drawer import draw
from splat_densify.render.cpu.ellipse import Frustum
from splat_densify.render.cpu.raster import Raster
from splat_densify.render.cpu.tiles import bin_splats, packed_keys
from splat_densify.render.in_view import Model, Picture, Shot


class Cpu:
    def __init__(self) -> None:
        self._arena = Arena()

    def rasterize(self, scene: Scene, options: Options) -> Rendering:
        _refuse_unsupported(scene, options)
        check_inputs(scene, options)
        return _render(scene, options)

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
    if scene.width < 1 or scene.height < 1:
        raise ValueError(f"width and height must be positive, not {scene.width} and {scene.height}")


def _colors_by_camera(scene: Scene, sh_degree: int | None, radii: Tensor) -> Tensor:
    """[C, N, D] from any of the forms that `rasterization` takes."""
    means, colors, viewmats = scene.means, scene.colors, scene.viewmats
    if sh_degree is None:
        assert isinstance(colors, Tensor)
        return colors.expand(len(viewmats), -1, -1)
    # Backward joins the parts of a split once, where two slices would each be padded with zeros and added.
    sh0, shN = colors.split([1, colors.shape[-2] - 1], -2) if isinstance(colors, Tensor) else colors
    if sh0.dim() == 3:
        return shade_on_cpu(means, viewmats, sh0, shN, radii, sh_degree)
    cameras = zip(viewmats[:, None], sh0, shN, radii[:, None], strict=True)
    return torch.cat([shade_on_cpu(means, *camera, sh_degree) for camera in cameras])


def _render(scene: Scene, options: Options) -> Rendering:
    means, opacities, mode = scene.means, scene.opacities, options.render_mode
    cameras, width, height = len(scene.viewmats), int(scene.width), int(scene.height)
    limits = map(float, (options.eps2d, options.near_plane, options.far_plane, options.radius_clip))
    frustum = Frustum._make((width, height, *limits, options.rasterize_mode == "antialiased"))
    radii, conics, means2d, depths, forms, compensations = Project.apply(
        *scene[:3], scene.viewmats, scene.Ks, opacities, frustum, "sparse_grad" in options.rare
    )
    opacities = opacities * compensations if frustum.antialiased else opacities.expand(cameras, -1)
    channels = to_blend(lambda: _colors_by_camera(scene, options.sh_degree, radii), depths, mode)

    batch_ids = camera_ids = gaussian_ids = None
    first_splats = np.arange(cameras + 1) * len(means)
    if options.packed:
        camera_ids, gaussian_ids = (radii[..., 0] > 0).nonzero(as_tuple=True)
        batch_ids, rows = torch.zeros_like(camera_ids), camera_ids * len(means) + gaussian_ids
        first_splats = np.searchsorted(rows.numpy(), first_splats)
        radii, means2d, depths, conics, forms, opacities, channels = (
            x.flatten(0, 1).index_select(0, rows)
            for x in (radii, means2d, depths, conics, forms, opacities, channels)
        )

    flat = as_array(means2d).reshape(-1, 2), as_array(radii).reshape(-1, 2), as_array(depths).reshape(-1)
    tiles = bin_splats(*flat, first_splats, width, height)
    raster = Raster(tiles, cameras, width, height)
    images, alphas = Blend.apply(means2d, forms, opacities, channels, raster, options.absgrad)

    flatten_ids: Any = torch.from_numpy(tiles.splats)
    flatten_ids.raster = raster  # for `blend_weights`, without adding a key that gsplat does not have
    offsets = tiles.starts[:-1].astype(np.int32).reshape(cameras, tiles.down, tiles.across)
    info = {
        "batch_ids": batch_ids,
        "camera_ids": camera_ids,
        "gaussian_ids": gaussian_ids,
        "radii": radii,
        "means2d": means2d,
        "depths": depths,
        "conics": conics,
        "opacities": opacities,
        "tile_width": tiles.across,
        "tile_height": tiles.down,
        "tiles_per_gauss": torch.from_numpy(np.diff(tiles.firsts).reshape(depths.shape)),
        "isect_ids": torch.from_numpy(packed_keys(tiles, flat[2])),
        "flatten_ids": flatten_ids,
        "isect_offsets": torch.from_numpy(offsets),
        "width": width,
        "height": height,
        "tile_size": TILE,
        "n_batches": 1,
        "n_cameras": cameras,
    }
    return finish_depth(images, alphas, mode), alphas, info

"""The back end that calls gsplat's stages one by one. Between them, our kernels cull and shade."""

import math

from torch import Tensor

from splat_densify.kernels.extension import gsplat_series, load_extension
from splat_densify.kernels.upstream import gsplat
from splat_densify.render.back_end import Options, Rendering, Scene
from splat_densify.render.channels import finish_depth, to_blend
from splat_densify.render.checks import check_inputs
from splat_densify.render.cuda.back_end import Gsplat
from splat_densify.render.finite import cull
from splat_densify.render.in_view import Model, Picture, Shot
from splat_densify.render.shading import shade, shade_joined


class Stages(Gsplat):
    def rasterize(self, scene: Scene, options: Options) -> Rendering:
        """Only what is ordinary, and unpacked."""
        load_extension()
        check_inputs(scene, options)
        return _render(scene, options)

    def draw(self, model: Model, shot: Shot) -> Picture:
        from splat_densify.render.cuda.drawer import draw  # `rasterize` can do without Triton

        return draw(model, shot)


def _colors_by_camera(scene: Scene, sh_degree: int | None, radii: Tensor) -> Tensor:
    means, colors, viewmats = scene.means, scene.colors, scene.viewmats
    if not isinstance(colors, Tensor):
        return shade(means, viewmats, *colors, radii, sh_degree)
    if sh_degree is None:
        return colors.expand(len(viewmats), -1, -1)
    return shade_joined(means, viewmats, colors, radii, sh_degree)


def _render(scene: Scene, options: Options) -> Rendering:
    (means, quats, scales, opacities, _, viewmats, Ks, width, height), tile_size = scene, options.tile_size
    cameras, across, down = len(viewmats), math.ceil(width / tile_size), math.ceil(height / tile_size)
    batched, mode = gsplat_series() > (1, 4), options.render_mode
    radii, means2d, depths, conics, compensations = gsplat.fully_fused_projection(
        *(means, None, quats, scales, viewmats, Ks, width, height),
        **{name: getattr(options, name) for name in ("eps2d", "near_plane", "far_plane", "radius_clip")},
        calc_compensations=options.rasterize_mode == "antialiased",
        **({"opacities": opacities} if batched else {}),
    )
    # With one camera, `unsqueeze` spares the backward pass a sum.
    opacities = opacities.unsqueeze(0) if cameras == 1 else opacities.expand(cameras, -1)
    if compensations is not None:
        opacities = opacities * compensations
    cull(radii, means2d, conics, opacities)
    channels = to_blend(lambda: _colors_by_camera(scene, options.sh_degree, radii), depths, mode)

    tiles_per_gauss, isect_ids, flatten_ids = gsplat.isect_tiles(
        means2d, radii, depths, tile_size, across, down
    )
    offsets = gsplat.isect_offset_encode(isect_ids, cameras, across, down)
    images, alphas = gsplat.rasterize_to_pixels(
        *(means2d, conics, channels, opacities, width, height, tile_size, offsets, flatten_ids),
        absgrad=options.absgrad,
    )
    info = {
        **({"batch_ids": None, "n_batches": 1} if batched else {}),
        "camera_ids": None,
        "gaussian_ids": None,
        "radii": radii,
        "means2d": means2d,
        "depths": depths,
        "conics": conics,
        "opacities": opacities,
        "tile_width": across,
        "tile_height": down,
        "tiles_per_gauss": tiles_per_gauss,
        "isect_ids": isect_ids,
        "flatten_ids": flatten_ids,
        "isect_offsets": offsets,
        "width": width,
        "height": height,
        "tile_size": tile_size,
        "n_cameras": cameras,
    }
    return finish_depth(images, alphas, mode), alphas, info

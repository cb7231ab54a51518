"""`rasterization` from a back end's projection and blend, with gsplat's return values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splat_densify.render.back_end import Options, Rendering, Scene
from splat_densify.render.channels import finish_depth, to_blend
from splat_densify.render.shading import shade


class Splats(NamedTuple):
    """Each is [C, N, ...], or [M, ...] if packed. Those that are not seen have radii of zero."""

    radii: Tensor
    means2d: Tensor
    depths: Tensor
    conics: Tensor
    opacities: Tensor
    forms: Tensor  # the conics, as the back end's blend takes them


# From the splats, their channels, and their rows among C * N if packed. Its `info` holds the tile lists.
Blend = Callable[[Splats, Tensor, Tensor | None], Rendering]


def render_in_stages(
    scene: Scene, options: Options, projected: tuple[Tensor, ...], blend: Blend
) -> Rendering:
    """`projected` holds radii, conics, means2d, depths, forms and compensations."""
    radii, conics, means2d, depths, forms, compensations = projected
    cameras, mode, opacities = len(scene.viewmats), options.render_mode, scene.opacities
    antialiased = options.rasterize_mode == "antialiased"
    opacities = opacities * compensations if antialiased else opacities.expand(cameras, -1)
    splats = Splats(radii, means2d, depths, conics, opacities, forms)
    channels = to_blend(lambda: _colors_by_camera(scene, options.sh_degree, radii), depths, mode)

    batch_ids = camera_ids = gaussian_ids = rows = None
    if options.packed:
        camera_ids, gaussian_ids = (radii[..., 0] > 0).nonzero(as_tuple=True)
        batch_ids, rows = torch.zeros_like(camera_ids), camera_ids * len(scene.means) + gaussian_ids
        channels, *fields = (x.flatten(0, 1).index_select(0, rows) for x in (channels, *splats))
        splats = Splats(*fields)
    images, alphas, lists = blend(splats, channels, rows)

    info: dict[str, Any] = {"batch_ids": batch_ids, "camera_ids": camera_ids, "gaussian_ids": gaussian_ids}
    info |= {name: values for name, values in splats._asdict().items() if name != "forms"}
    info |= dict(zip(("tile_height", "tile_width"), lists["isect_offsets"].shape[1:], strict=True)) | lists
    info |= {"width": int(scene.width), "height": int(scene.height)}
    return finish_depth(images, alphas, mode), alphas, info | {"n_batches": 1, "n_cameras": cameras}


def _colors_by_camera(scene: Scene, sh_degree: int | None, radii: Tensor) -> Tensor:
    """[C, N, D] from any of the forms that `rasterization` takes."""
    means, colors, viewmats = scene.means, scene.colors, scene.viewmats
    if sh_degree is None:
        assert isinstance(colors, Tensor)
        return colors.expand(len(viewmats), -1, -1)
    # Backward joins the parts of a split once, where two slices would each be padded with zeros and added.
    sh0, shN = colors.split([1, colors.shape[-2] - 1], -2) if isinstance(colors, Tensor) else colors
    if sh0.dim() == 3:
        return shade(means, viewmats, sh0, shN, radii, sh_degree)
    cameras = zip(viewmats[:, None], sh0, shN, radii[:, None], strict=True)
    return torch.cat([shade(means, *camera, sh_degree) for camera in cameras])

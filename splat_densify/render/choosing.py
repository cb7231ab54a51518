"""The one place that chooses a back end. Each is imported only where it is used.

| back end | where | projects and blends with |
| --- | --- | --- |
| `Cpu` | on the CPU | our Numba kernels |
| `Triton` | on a GPU where it has passed its check | our Triton kernels |
| `Gsplat` | on any other GPU, and for rare options | one call of `gsplat.rasterization` |
| `Faster` | where both of these are ready | the one that it has timed as faster |
"""

import os
from functools import partial
from typing import Any

import torch
from torch import Tensor

from splat_densify.errors import InputError
from splat_densify.kernels.extension import is_built
from splat_densify.kernels.paths import Operation
from splat_densify.render import dense
from splat_densify.render.back_end import BackEnd, Options, Rendering, Scene
from splat_densify.render.by_autograd import draw_by_autograd
from splat_densify.render.checks import is_ordinary
from splat_densify.render.faster import Faster
from splat_densify.render.in_view import trial_drawing

RASTERIZER_SWITCH = "SPLAT_DENSIFY_RASTERIZER"
MOST_SPLATS = 2**26 - 1  # Gaussians times cameras, in our Triton kernels

# Only their checks are used: where one fails, gsplat's kernels take over, and not the reference.
_checked = partial(Operation, otherwise="on gsplat's kernels")
draw_in_view = _checked(
    "Drawing in training",
    partial(draw_by_autograd, dense.rasterize),
    trial_drawing,
    "splat_densify.render.cuda.drawer:draw",
)
render = _checked(
    "Rasterization", dense.rasterize, dense.trial_rendering, "splat_densify.render.cuda.back_end:rasterize"
)


def wished_rasterizer() -> str:
    if (wish := os.environ.get(RASTERIZER_SWITCH) or "auto") not in ("auto", "triton", "gsplat"):
        raise InputError(f"{RASTERIZER_SWITCH} must be auto, triton or gsplat, not {wish!r}.")
    return wish


def back_end_for(device: torch.device, *, training: bool = False, ours: bool = True) -> BackEnd:
    """Ask with `training` for one that is to `draw`. On a GPU, the first call compiles and checks kernels.

    Without `ours`, a GPU gets gsplat's.
    """
    if device.type == "cpu":
        from splat_densify.render.cpu.back_end import Cpu

        return Cpu()
    from splat_densify.render.cuda.by_gsplat import Gsplat

    if not ours or device.type != "cuda" or (wish := wished_rasterizer()) == "gsplat":
        return Gsplat()
    if (path := (draw_in_view if training else render).path(device)).kind != "Triton":
        if wish == "triton":
            raise InputError(f"{RASTERIZER_SWITCH}=triton cannot be used, because {path.reason}.")
        return Gsplat()
    from splat_densify.render.cuda.back_end import Triton

    return Faster({"triton": Triton(), "gsplat": Gsplat()}) if wish == "auto" and is_built() else Triton()


def name_of(back_end: BackEnd) -> str:
    """Either "cpu", "triton" or "gsplat": what it last used."""
    return back_end.latest if isinstance(back_end, Faster) else type(back_end).__name__.lower()


def rasterize(scene: Scene, options: Options) -> Rendering:
    colors = scene.colors
    channels = colors.shape[-1] if isinstance(colors, Tensor) and options.sh_degree is None else 3
    ours = (
        is_ordinary(scene, options)
        and len(scene.means) * len(scene.viewmats) <= MOST_SPLATS
        and not (
            options.absgrad and channels + (options.render_mode != "RGB") > 4
        )  # as it is no sum of parts
    )
    return back_end_for(scene.means.device, ours=ours).rasterize(scene, options)


def weights_of(info: dict[str, Any], maps: Tensor, count: int) -> Tensor:
    """[count, D]: the sums of blend weight * `maps`, from the back end that made `info`."""
    if hasattr(info["flatten_ids"], "raster"):
        from splat_densify.render.cpu.back_end import Cpu

        return Cpu().blend_weights(info, maps, count)
    from splat_densify.blending import gsplat_blend_weights

    return gsplat_blend_weights(info, maps, count)

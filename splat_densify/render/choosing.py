"""The one place that chooses a back end. Each is imported only where it is used, with Numba or gsplat.

| back end | where | projects and blends with |
| --- | --- | --- |
| `Cpu` | on the CPU | our Numba kernels |
| `Stages` | on CUDA, with gsplat 1.4 or 1.5 | gsplat's kernels, with ours between them |
| `Gsplat` | wherever `Stages` does not serve | one call of `gsplat.rasterization` |
"""

from functools import partial

import torch

from splat_densify.kernels.extension import gsplat_series
from splat_densify.kernels.paths import Operation
from splat_densify.render.back_end import BackEnd, Options, Rendering, Scene
from splat_densify.render.by_autograd import draw_by_autograd
from splat_densify.render.checks import is_ordinary
from splat_densify.render.in_view import trial_drawing
from splat_densify.render.tile_lists import tile_lists

KNOWN_STAGES = (1, 4), (1, 5)  # their arguments change from one release of gsplat to the next


def back_end_for(device: torch.device, stages: bool | None = None) -> BackEnd:
    """`stages` says whether a render can go through `Stages`.

    Without it, the back end is to `draw`, which `Stages` does if its Triton kernels pass their trials.
    """
    if device.type == "cpu":
        from splat_densify.render.cpu.back_end import Cpu

        return Cpu()
    from splat_densify.render.cuda.back_end import Gsplat
    from splat_densify.render.cuda.stages import Stages

    if device.type != "cuda" or gsplat_series() not in KNOWN_STAGES:
        return Gsplat()
    if stages is None:
        stages = all(operation.path(device).kind == "Triton" for operation in (tile_lists, draw_in_view))
    return Stages() if stages else Gsplat()


def rasterize(scene: Scene, options: Options) -> Rendering:
    stages = not options.packed and is_ordinary(scene, options)
    return back_end_for(scene.means.device, stages).rasterize(scene, options)


draw_in_view = Operation(
    "Drawing the rows in view",
    partial(draw_by_autograd, rasterize),
    trial_drawing,
    triton="splat_densify.render.cuda.drawer:draw",
)

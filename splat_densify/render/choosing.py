"""The one place that chooses a back end. Each is imported only where it is used, with Numba or gsplat.

| back end | where | projects and blends with |
| --- | --- | --- |
| `Cpu` | on the CPU | our Numba kernels |
| `Stages` | in training on CUDA, with Triton and gsplat 1.4 or 1.5 | gsplat's kernels, between ours |
| `Gsplat` | on any other GPU, and for `rasterization` | one call of `gsplat.rasterization` |
"""

from functools import partial

import torch

from splat_densify.kernels.extension import gsplat_series
from splat_densify.kernels.paths import Operation
from splat_densify.render.back_end import BackEnd, Options, Rendering, Scene
from splat_densify.render.by_autograd import draw_by_autograd
from splat_densify.render.in_view import trial_drawing
from splat_densify.render.tile_lists import tile_lists

KNOWN_STAGES = (1, 4), (1, 5)  # their arguments change from one release of gsplat to the next


def back_end_for(device: torch.device, *, training: bool = False) -> BackEnd:
    """Ask with `training` for one that is to `draw`. On a GPU, that compiles and checks its kernels once."""
    if device.type == "cpu":
        from splat_densify.render.cpu.back_end import Cpu

        return Cpu()
    staged = training and device.type == "cuda" and gsplat_series() in KNOWN_STAGES
    if staged and all(operation.path(device).kind == "Triton" for operation in (tile_lists, draw_in_view)):
        from splat_densify.render.cuda.drawer import Stages

        return Stages()
    from splat_densify.render.cuda.back_end import Gsplat

    return Gsplat()


def rasterize(scene: Scene, options: Options) -> Rendering:
    return back_end_for(scene.means.device).rasterize(scene, options)


draw_in_view = Operation(
    "Drawing the rows in view",
    partial(draw_by_autograd, rasterize),
    trial_drawing,
    triton="splat_densify.render.cuda.drawer:draw",
)

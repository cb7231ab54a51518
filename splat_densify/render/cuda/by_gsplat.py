"""The back end that is one call of gsplat's `rasterization`. It serves every option and every release."""

import torch
from torch import Tensor

from splat_densify.kernels.extension import load_extension
from splat_densify.kernels.upstream import gsplat
from splat_densify.render.back_end import Options, Rendering, Scene
from splat_densify.render.by_autograd import draw_by_autograd
from splat_densify.render.checks import check_inputs, is_ordinary
from splat_densify.render.finite import harmless
from splat_densify.render.in_view import Model, Picture, Shot
from splat_densify.render.shading import shade


class Gsplat:
    def rasterize(self, scene: Scene, options: Options) -> Rendering:
        if scene.means.is_cuda:
            load_extension()
        if ordinary := scene.means.is_cuda and is_ordinary(scene, options):
            check_inputs(scene, options)
        given, colors = options._replace(backgrounds=None)._asdict(), scene.colors
        given.update(given.pop("rare"))
        opacities, means, quats, scales, covars = harmless(scene.opacities, *scene[:3], given.get("covars"))
        if covars is not None:
            given["covars"] = covars
        if not isinstance(colors, Tensor):
            if ordinary:
                colors = shade(means, scene.viewmats, *colors, None, given.pop("sh_degree"))
            else:
                colors = torch.cat(colors, -2) if options.sh_degree else colors[0]
        result = gsplat.rasterization(means, quats, scales, opacities, colors, *scene[5:], **given)
        if "distributed" in given:
            result[2]["distributed"] = True  # for `blend_weights`: gsplat does not record it
        return result

    def draw(self, model: Model, shot: Shot) -> Picture:
        return draw_by_autograd(self.rasterize, model, shot)

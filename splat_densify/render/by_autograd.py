"""A back end's `draw` from its `rasterize`, with all of autograd's work on the rows out of view."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from splat_densify.render.back_end import Options, Rendering, Scene
from splat_densify.render.channels import RenderMode
from splat_densify.render.in_view import Model, Picture, Shot, split_picture
from splat_densify.render.shading import shade


def draw_by_autograd(rasterize: Callable[[Scene, Options], Rendering], model: Model, shot: Shot) -> Picture:
    """It adds no wait for the device."""
    own = {name: param.detach().requires_grad_() for name, param in model.params.items()}
    means, opacities, before = own["means"], own["opacities"].sigmoid(), model.seen.clone()
    colors = shade(means.detach(), shot.viewmat.detach(), own["sh0"], own["shN"], None, shot.sh_degree)
    for name, leaf in own.items():
        leaf.register_hook(partial(_add_gradient, model.grads[name], before == 0))
        if name != "shN":  # which has a gradient only where sh0 has one
            leaf.register_hook(partial(_mark_lit, model.seen, before))
    scene = Scene(
        means,
        own["quats"],
        own["scales"].exp(),
        opacities,
        colors,
        shot.viewmat,
        shot.K,
        shot.width,
        shot.height,
    )
    mode: RenderMode = "RGB+D" if shot.depth else "RGB"
    options = Options(shot.near, eps2d=shot.blur, packed=False, render_mode=mode, absgrad=shot.absgrad)
    images, alphas, info = rasterize(scene, options)
    return split_picture(images.squeeze(0), alphas, info)


def _add_gradient(total: Tensor, fresh: Tensor, gradient: Tensor) -> None:
    total.masked_fill_(fresh.view(-1, *[1] * (total.dim() - 1)), 0).add_(gradient)


def _mark_lit(seen: Tensor, before: Tensor, gradient: Tensor) -> None:
    seen.clamp_(min=before + (gradient != 0).reshape(len(seen), gradient.shape[1:].numel()).any(1))

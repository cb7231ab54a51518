"""Drawing a model in training at a cost that follows what the camera sees.

`rasterization` returns a gradient for every Gaussian, most of it zeros, which an optimiser then has to read.
A drawer adds only to the rows that reached a pixel, in buffers that outlast the view, and marks those rows.
It takes the stored parameters, and treats the direction from which a colour is seen as a constant.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from splat_densify.kernels.paths import Operation, trial_values
from splat_densify.render.rasterize import rasterization
from splat_densify.render.shading import shade
from splat_densify.render.tile_lists import tile_lists


class Model(NamedTuple):
    params: Mapping[str, Tensor]  # under gsplat's names, with log scales and opacity logits
    logit_scale: Tensor | None  # the opacity head's. Autograd gives it its gradient, and the view matrix too
    grads: Mapping[str, Tensor]  # like `params`. A row whose `seen` is zero is overwritten
    seen: Tensor  # [N], raised by one where a gradient is added


class Shot(NamedTuple):
    viewmat: Tensor  # [1, 4, 4], rigid
    K: Tensor  # [1, 3, 3]
    width: int
    height: int
    near: float
    blur: float
    sh_degree: int
    depth: bool
    absgrad: bool


class Picture(NamedTuple):
    """A drawer may use the memory of all this again for its next picture."""

    image: Tensor  # [H, W, 3], on black
    depth: Tensor | None  # [H, W, 1]: the sum of blend weight * depth
    alpha: Tensor  # [1, H, W, 1]
    info: dict[str, Any]  # for a strategy. If packed, it also lists some Gaussians whose radii are zero


def split_picture(image: Tensor, alpha: Tensor, info: dict[str, Any]) -> Picture:
    """`image` is [H, W, 3], or has the depth as a fourth channel."""
    colors, depth = image.split(3, -1) if image.shape[2] == 4 else (image, None)
    return Picture(colors, depth, alpha, info)


class Drawer(Protocol):
    def __call__(self, model: Model, shot: Shot) -> Picture: ...


def drawer_for(device: torch.device) -> Drawer:
    """The `reference` where the kernels cannot run, or on a GPU do not agree with it."""
    if device.type == "cpu":
        from splat_densify.render.cpu.drawer import CpuDrawer

        return CpuDrawer()
    from splat_densify.render.cuda.pipeline import STAGES_ARE_KNOWN

    if device.type != "cuda" or not STAGES_ARE_KNOWN or tile_lists.path(device).kind != "Triton":
        return reference
    return draw_in_view.path(device).function


def reference(model: Model, shot: Shot) -> Picture:
    """By `rasterization` and autograd, with all their work on the rows out of view."""
    own = {name: param.detach().requires_grad_() for name, param in model.params.items()}
    for name, leaf in own.items():
        leaf.register_hook(partial(_add_gradient, model.grads[name], model.seen > 0))
    own["opacities"].register_hook(lambda gradient: _raise(model.seen, gradient != 0))
    logits = own["opacities"] if model.logit_scale is None else own["opacities"] * model.logit_scale
    colors = shade(own["means"].detach(), shot.viewmat.detach(), own["sh0"], own["shN"], None, shot.sh_degree)
    images, alphas, info = rasterization(
        *(own["means"], own["quats"], own["scales"].exp(), logits.sigmoid(), colors, shot.viewmat, shot.K),
        *(shot.width, shot.height, shot.near),
        eps2d=shot.blur,
        packed=False,
        render_mode="RGB+D" if shot.depth else "RGB",
        absgrad=shot.absgrad,
    )
    return split_picture(images[0], alphas, info)


def _add_gradient(total: Tensor, begun: Tensor, gradient: Tensor) -> None:
    total.copy_(total.where(begun.view(-1, *[1] * (total.dim() - 1)), 0) + gradient)


def _raise(seen: Tensor, lit: Tensor) -> None:
    seen += lit


def trial_model(device: torch.device, count: int = 71, bands: int = 15) -> Model:
    """Some of its Gaussians are behind `trial_shot`'s camera or beside its view, and some rows have begun."""
    shapes = {"means": (3,), "scales": (3,), "quats": (4,), "opacities": (), "sh0": (1, 3), "shN": (bands, 3)}
    params = {
        name: trial_values(device, count, *shape, phase=i) for i, (name, shape) in enumerate(shapes.items())
    }
    params["scales"] -= 3
    params["shN"] *= 0.3
    grads = {name: trial_values(device, count, *shape, phase=7) for name, shape in shapes.items()}
    head, seen = params["means"].new_tensor(1.3), (trial_values(device, count, phase=8) > 0.5).float()
    return Model({name: t.requires_grad_() for name, t in params.items()}, head.requires_grad_(), grads, seen)


def trial_shot(device: torch.device, sh_degree: int = 3, depth: bool = True) -> Shot:
    viewmat = [[0.8, 0, -0.6, 0.1], [0, 1, 0, 0], [0.6, 0, 0.8, 1], [0, 0, 0, 1]]
    K = [[19, 0, 15], [0, 20, 11], [0, 0, 1]]
    lens = (torch.tensor([matrix], dtype=torch.float32, device=device) for matrix in (viewmat, K))
    return Shot(next(lens).requires_grad_(), next(lens), 29, 21, 0.2, 0.3, sh_degree, depth, True)


def drawn_and_learned(drawer: Drawer, model: Model, shot: Shot) -> Sequence[Tensor]:
    """The pictures, and all gradients of a fixed sum of their pixels."""
    pictures = [t for t in drawer(model, shot)[:3] if t is not None]
    torch.autograd.backward(pictures, [trial_values(t.device, *t.shape) for t in pictures])
    grads = [values for name, values in model.grads.items() if name != "shN" or shot.sh_degree]
    rows = [values.reshape(len(values), -1).where(model.seen[:, None] > 0, 0) for values in grads]
    others = [t.grad for t in (model.logit_scale, shot.viewmat) if t is not None and t.grad is not None]
    return [*pictures, model.seen, *rows, *others]


draw_in_view = Operation(
    "Drawing the rows in view",
    reference,
    lambda drawer, device: drawn_and_learned(drawer, trial_model(device), trial_shot(device)),
    triton="splat_densify.render.cuda.drawer:draw",
)

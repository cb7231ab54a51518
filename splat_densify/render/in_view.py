"""Drawing a model in training at a cost that follows what the camera sees.

`rasterization` returns a gradient for every Gaussian, most of it zeros, which an optimiser then has to read.
A back end's `draw` adds only to the rows that reached a pixel, in buffers that outlast the view, and marks
those rows. It takes the stored parameters, and treats the direction from which a colour is seen as constant.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from splat_densify.kernels.paths import trial_values


class Model(NamedTuple):
    params: Mapping[str, Tensor]  # under gsplat's names, with log scales and opacity logits
    grads: Mapping[str, Tensor]  # like `params`. A row whose `seen` is zero is overwritten
    seen: Tensor  # [N], raised by one where some parameter's gradient is not zero


class Shot(NamedTuple):
    viewmat: Tensor  # [1, 4, 4], rigid. Autograd gives it its gradient
    K: Tensor  # [1, 3, 3]
    width: int
    height: int
    near: float
    blur: float
    sh_degree: int
    depth: bool
    absgrad: bool


class Picture(NamedTuple):
    """A back end may use the memory of all this again for its next picture."""

    image: Tensor  # [H, W, 3], on black
    depth: Tensor | None  # [H, W, 1]: the sum of blend weight * depth
    alpha: Tensor  # [1, H, W, 1]
    info: dict[str, Any]  # for a strategy. If packed, it also lists some Gaussians whose radii are zero


def split_picture(image: Tensor, alpha: Tensor, info: dict[str, Any]) -> Picture:
    """`image` is [H, W, 3], or has the depth as a fourth channel."""
    colors, depth = image.split(3, -1) if image.shape[2] == 4 else (image, None)
    return Picture(colors, depth, alpha, info)


Draw = Callable[[Model, Shot], Picture]


def trial_model(device: torch.device, count: int = 71, bands: int = 15) -> Model:
    """Some of its Gaussians are behind `trial_shot`'s camera or beside its view, and some rows have begun."""
    shapes = {"means": (3,), "scales": (3,), "quats": (4,), "opacities": (), "sh0": (1, 3), "shN": (bands, 3)}
    params = {
        name: trial_values(device, count, *shape, phase=i) for i, (name, shape) in enumerate(shapes.items())
    }
    params["scales"] -= 3
    params["shN"] *= 0.3
    grads = {name: trial_values(device, count, *shape, phase=7) for name, shape in shapes.items()}
    seen = (trial_values(device, count, phase=8) > 0.5).float()
    return Model({name: t.requires_grad_() for name, t in params.items()}, grads, seen)


def trial_shot(device: torch.device, sh_degree: int = 3, depth: bool = True) -> Shot:
    viewmat = [[0.8, 0, -0.6, 0.1], [0, 1, 0, 0], [0.6, 0, 0.8, 1], [0, 0, 0, 1]]
    K = [[19, 0, 15], [0, 20, 11], [0, 0, 1]]
    lens = (torch.tensor([matrix], dtype=torch.float32, device=device) for matrix in (viewmat, K))
    return Shot(next(lens).requires_grad_(), next(lens), 29, 21, 0.2, 0.3, sh_degree, depth, True)


def drawn_and_learned(draw: Draw, model: Model, shot: Shot) -> Sequence[Tensor]:
    """The pictures, and all gradients of a fixed sum of their pixels."""
    pictures = [t for t in draw(model, shot)[:3] if t is not None]
    torch.autograd.backward(pictures, [trial_values(t.device, *t.shape) for t in pictures])
    grads = [values for name, values in model.grads.items() if name != "shN" or shot.sh_degree]
    rows = [values.reshape(len(values), -1).where(model.seen[:, None] > 0, 0) for values in grads]
    return [*pictures, model.seen, *rows, cast(Tensor, shot.viewmat.grad)]


def trial_drawing(draw: Draw, device: torch.device) -> Sequence[Tensor]:
    return drawn_and_learned(draw, trial_model(device), trial_shot(device))

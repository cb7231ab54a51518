"""Choosing the Gaussians to keep, and tuning them so that they make up for those that went."""

import itertools
import random

import numpy as np
import torch

from splat_densify.data.splats import Splats
from splat_densify.present.sizing.studio import Studio
from splat_densify.render import photometric_loss

# Adam's first rates. A position moves in units of the Gaussian's own width.
_RATES = {"means": 0.1, "scales": 0.04, "quats": 0.01, "opacities": 0.1, "sh0": 0.02, "shN": 0.001}
_FULL_RATES_BELOW = 30  # dB. Above it they fall with the error, or their noise would outweigh it.
_LAST_RATE = 0.1  # as a share of the first
_ALPHA_WEIGHT = 0.1  # keeps a cropped subject solid in front of any colour
_KEPT_IN_A_ROUND = 0.82
_CAMERAS_IN_A_ROUND = 80


def thinned(splats: Splats, studio: Studio, count: int) -> Splats:
    """The `count` that are worth most. It takes rounds: of two that overlap, each looks needless alone."""
    draws = random.Random(len(splats))
    while len(splats) > count:
        cameras = draws.sample(studio.teachers, min(len(studio.teachers), _CAMERAS_IN_A_ROUND))
        order = np.argsort(-studio.worth(splats, cameras), kind="stable")
        splats = splats.select(np.sort(order[: max(int(_KEPT_IN_A_ROUND * len(splats)), count)]))
    return splats


def tuned(splats: Splats, studio: Studio, steps: int) -> Splats:
    """Harmonics that are zero stay so, since a sparse model compresses better."""
    start = studio.tensors(splats)
    widths = start["scales"].median(dim=1, keepdim=True).values.exp()
    in_use = start["shN"] != 0
    params = {name: tensor.clone() for name, tensor in start.items()}
    params["means"].zero_()
    params["opacities"].clamp_(-8, 8)
    params["quats"] = torch.nn.functional.normalize(params["quats"])
    pace = min(10 ** ((_FULL_RATES_BELOW - studio.likeness(splats)) / 20), 1)
    groups = [{"params": [params[name].requires_grad_()], "lr": pace * rate} for name, rate in _RATES.items()]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-15)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, _LAST_RATE ** (1 / steps))

    def current() -> dict[str, torch.Tensor]:
        return params | {"means": start["means"] + widths * params["means"], "shN": params["shN"] * in_use}

    order = random.Random(0).sample(studio.teachers, len(studio.teachers))
    for index in itertools.islice(itertools.cycle(order), steps):
        picture, (image, alpha, _) = studio.picture(index), studio.draw(current(), index)
        loss = photometric_loss(image, picture[..., :3].contiguous())
        (loss + _ALPHA_WEIGHT * (alpha[0, ..., 0] - picture[..., 3] / 255).square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return studio.with_tensors(splats, current())

"""A scene's own pictures from its cameras: the standard by which a smaller copy is judged and tuned.

They stand in for the photos because they also fit a scene that was cropped, cleaned or levelled.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.sight import Sight
from splat_densify.data.splats.sog import encode_sog
from splat_densify.render import blend_weights, psnr
from splat_densify.train.frame import Frame, evenly_spaced
from splat_densify.train.model import Drawing, draw, from_splats
from splat_densify.train.views import blank_view

_MOST_CAMERAS, _JUDGES = 200, 8
_SIGHT_CAMERAS, _SIGHT_VALUES = (16, 48), 48_000_000  # Millions of Gaussians get fewer cameras.
_LONGEST_SIDE, _SIGHT_SIDE = 1280, 400
_SAMPLE = 1000


class Studio:
    def __init__(self, splats: Splats, cameras: Sequence[Camera], device: torch.device) -> None:
        """All of `splats` can be drawn, and their SH degree is at most 3."""
        self._splats, self._device = splats, device
        self._cameras: list[Camera] = evenly_spaced(cameras, _MOST_CAMERAS)
        eyes = np.array([camera.center for camera in self._cameras])
        points = splats.means[:: len(splats) // _SAMPLE + 1] + splats.offset
        unit = float(np.quantile(np.linalg.norm(points[:, None] - eyes, axis=2), 0.25)) or 1.0
        self.frame = Frame(tuple(np.median(eyes, axis=0).tolist()), unit, 1.0)
        self._pictures: dict[int, Tensor] = {}
        self._whole: dict[str, Tensor] = {}
        every = range(len(self._cameras))
        self._judges = evenly_spaced(every, min(len(every) // 8 + 1, _JUDGES))
        # Tuning leaves the judges out, unless it would have too little to go on.
        self.teachers = [index for index in every if index not in self._judges or len(every) < 8]

    def tensors(self, splats: Splats) -> dict[str, Tensor]:
        return from_splats(splats, self.frame, self._device)

    def with_tensors(self, splats: Splats, tensors: Mapping[str, Tensor]) -> Splats:
        """The inverse of `tensors`. What a file records beside its Gaussians is taken from `splats`."""
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
        return replace(
            splats,
            means=arrays["means"].astype(float) * self.frame.unit + (self.frame.center - splats.offset),
            log_scales=arrays["scales"] + np.log(self.frame.unit),
            quats=arrays["quats"],
            opacity_logits=arrays["opacities"],
            sh0=arrays["sh0"],
            shN=arrays["shN"],
        )

    def draw(self, tensors: Mapping[str, Tensor], index: int, side: int = _LONGEST_SIDE) -> Drawing:
        view = blank_view(self._cameras[index], self.frame, side)
        view = replace(view, background=torch.tensor([self._splats.background]) / 255)
        return draw(tensors, view.to(self._device), antialiased=self._splats.antialiased)

    @torch.no_grad()
    def picture(self, index: int) -> Tensor:
        """uint8 [H, W, 4]: the whole scene's colour and alpha."""
        if index not in self._pictures:
            self._whole = self._whole or self.tensors(self._splats)
            image, alpha, _ = self.draw(self._whole, index)
            self._pictures[index] = (255 * torch.cat([image, alpha[0]], 2).clamp(0, 1)).round().byte().cpu()
        return self._pictures[index].to(self._device)

    @torch.no_grad()
    def likeness(self, splats: Splats) -> float:
        """The mean PSNR of their pictures against the whole scene's."""
        tensors = self.tensors(splats)
        images = (self.draw(tensors, index).image.clamp(0, 1) for index in self._judges)
        pictures = (self.picture(index)[..., :3].contiguous() for index in self._judges)
        return fmean(map(float, map(psnr, images, pictures)))

    @torch.no_grad()
    def sight(self, splats: Splats) -> Sight:
        tensors = self.tensors(splats.with_sh_degree(0))
        count = int(np.clip(_SIGHT_VALUES // len(splats), *_SIGHT_CAMERAS))
        chosen = evenly_spaced(range(len(self._cameras)), count)
        pixels = np.empty((len(splats), len(chosen)), np.float16)
        for column, index in zip(pixels.T, chosen, strict=True):
            _, alpha, info = self.draw(tensors, index, _SIGHT_SIDE)
            column[:] = blend_weights(info, torch.ones_like(alpha))[:, 0].clamp(max=6e4).cpu().numpy()
            del info  # before the next is made
        return Sight(np.array([self._cameras[index].center for index in chosen]) - splats.offset, pixels)

    def worth(self, splats: Splats, cameras: Sequence[int]) -> np.ndarray:
        """[N]: the squared error that the pictures would gain if one Gaussian alone were removed.

        A picture is linear in each opacity, so that change is its derivative by the opacity's logarithm. The
        gradient of its product with random signs has that change's squared length as its mean square.
        """
        tensors = self.tensors(splats)
        logits = tensors["opacities"] = tensors["opacities"].clamp(-8, 8).requires_grad_()
        total, random = torch.zeros_like(logits), torch.Generator().manual_seed(0)
        for index in cameras:
            image = self.draw(tensors, index).image
            signs = (torch.rand(image.shape, generator=random) - 0.5).sign().to(self._device)
            total += torch.autograd.grad(image, logits, signs)[0].square()
        return (total / (1 - logits.detach().sigmoid()).square()).nan_to_num(0.0).cpu().numpy()


def encode_seen_sog(file: BinaryIO, splats: Splats, rows: np.ndarray, *, cameras: Sequence[Camera]) -> Losses:
    """A SOG whose palette is fitted to what the cameras see."""
    if not splats.shN.any():
        return encode_sog(file, splats, rows)
    sample = splats.select(rows[:: len(rows) // _SAMPLE + 1])  # enough to measure the scene by
    return encode_sog(file, splats, rows, Studio(sample, cameras, torch.device("cpu")).sight(splats))

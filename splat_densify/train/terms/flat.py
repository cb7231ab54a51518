"""Flat surfaces where a photo is plain, asked for the more firmly the fewer photos hold a place."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from splat_densify.data.dataset import Dataset
from splat_densify.render import flatness_loss
from splat_densify.train.evaluation.solidity import EVERY
from splat_densify.train.frame import Frame
from splat_densify.train.terms.term import Sample, Term

# With more photos, the weight falls by their square. With fewer it does not rise, or a street would go flat.
_FEW_PHOTOS = 10
# Dull photos pull less on the shape, so below this deviation of their brightness the weight falls too.
_CONTRAST = 50
_PROBES = 8  # pixels each way


class FlatSurfaces(Term):
    def __init__(self, weight: float, dataset: Dataset, frame: Frame, device: torch.device) -> None:
        self._weight, self._places = weight, {index: place for place, index in enumerate(dataset.train)}
        down, right = (np.indices((_PROBES, _PROBES)).reshape(2, -1) + 0.5) * 2 / _PROBES - 1
        projections, rays, eyes = [], [], []
        for camera in (dataset.cameras[index] for index in dataset.train):
            to_unit = np.array([[2 / camera.width, 0, -1], [0, 2 / camera.height, -1], [0, 0, 1]])
            projection = to_unit @ camera.K @ frame.viewmat(camera)[:3]
            projections.append([*projection, projection[2] / camera.K[0, 0]])
            rays.append([*np.linalg.solve(projection[:, :3], [right, down, np.ones_like(down)]), 0 * down])
            eyes.append([*frame.to_local(camera.center), 1])
        # [4, C, 4]: to x and y, which span -z to z over a photo, the depth z, and the size of a pixel there.
        self._projections, self._rays, self._eyes = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (np.stack(projections, 1), np.array(rays), np.array(eyes)[..., None])
        )

    def needs_depth(self, update: int) -> bool:
        return update % EVERY == 0

    def __call__(self, sample: Sample) -> Tensor | None:
        if sample.depth is None or not self.needs_depth(sample.update):
            return None
        depth, alpha, view = sample.depth, sample.alpha, sample.view
        step = max(view.width // (3 * _PROBES), 1)
        contrast = view.rgb[::step, ::step].float().mean(2).std(correction=0).clamp(max=_CONTRAST)
        photos = self.photos(depth, alpha, view.index).clamp(min=_FEW_PHOTOS)
        weights = self._weight * (_FEW_PHOTOS / _CONTRAST) ** 2 * (contrast / photos).square()
        return flatness_loss(depth, alpha, view.rgb, view.valid, weights)

    @torch.no_grad()
    def photos(self, depth: Tensor, alpha: Tensor, index: int) -> Tensor:
        """[8, 8], over the rendering of camera `index`: how many photos have that place in their frame.

        One that shows it in fewer pixels than this photo does counts for that much less.
        """
        own, size = self._places[index], (1, 1, *depth.shape[:2])
        sums, cover = (
            interpolate(t.view(size), _PROBES, mode="nearest-exact").view(-1) for t in (depth, alpha)
        )
        x, y, z, pixel = self._projections @ self._eyes[own].addcmul(self._rays[own], sums / cover)
        shares = (pixel[own] / pixel).square().clamp(max=1)
        return shares.where(torch.maximum(x.abs(), y.abs()) < z, 0.0).sum(0).view(_PROBES, _PROBES)

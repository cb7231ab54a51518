"""Finding floaters and fog: what the cameras saw through or hardly saw, and the photos can do without."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splat_densify.data.dataset import Camera, Dataset
from splat_densify.data.splats import Splats
from splat_densify.data.splats.location import local_axes
from splat_densify.errors import InputError
from splat_densify.present.cameras import moved_cameras
from splat_densify.render import blend_weights
from splat_densify.render.geometry import depths_of
from splat_densify.train.evaluation import has_pixels
from splat_densify.train.frame import NEAR_PLANE, evenly_spaced, frame_of
from splat_densify.train.model import draw, from_splats
from splat_densify.train.start.alignment import frame_mismatch, placed
from splat_densify.train.views import View, load_view

_PHOTOS = 96
_REACH = 1.5  # viewing distances from a camera. What lies beyond is background, however thin.
_DEPTH_SIDE = 400  # pixels
_LEAST_WEIGHT = 0.05  # pixels' worth, for a camera to have seen a Gaussian
_BEYOND = 1.25  # A camera sees through a Gaussian if what it shows there lies this many times as far away.
_SHARE_OF_CAMERAS, _FEWEST_CAMERAS = 0.25, 2
_LAYERS = 4  # Thick fog hides what is behind it, until its outer layers are gone.
_STANDS_OUT = 0.01  # squared error for each pixel's worth: more than that is a wire or a twig, and not fog
_LONE_PHOTOS, _LONE_SHARE = 2.5, 0.25  # A floater has fewer photos, and less of the usual number.
_ALLOWED = 0.007  # the rise in the training photos' squared error: 0.03 dB
_ALLOWED_OF_CROP = 0.05  # and this share of the error that a crop causes anyway


def find_fog(splats: Splats, dataset: Dataset, cameras: Sequence[Camera], kept: np.ndarray) -> np.ndarray:
    """bool [N]: which of the `kept` Gaussians to remove. They are judged in the whole scene.

    `cameras` replace the poses of the training photos of their names, since a run may have refined them.
    """
    if splats.withheld:
        splats = placed(splats, dataset)
        axes = local_axes(splats.offset)
        cameras = moved_cameras(cameras, axes.T, -axes @ splats.offset)
    if mismatch := frame_mismatch(splats, dataset):
        raise InputError(f"--clean cannot go by these photos, because the file {mismatch}")
    rows, fog = np.flatnonzero(splats.drawable()), np.zeros(len(splats), bool)
    scene = _Scene(splats if len(rows) == len(splats) else splats.select(rows), dataset, cameras)
    inside = torch.from_numpy(kept[rows])
    (harm, support), near = scene.harm_and_support(), scene.within_reach()
    lone = near & (support < (_LONE_SHARE * support.nanmedian()).clamp(max=_LONE_PHOTOS))
    suspects = ((lone | _seen_through(scene, near & (harm < _STANDS_OUT))) & inside).nonzero()[:, 0]
    suspects = suspects[harm[suspects].argsort()]
    count = _affordable(scene, suspects, int((harm[suspects] < 0).sum()), inside)
    fog[rows[suspects[: min(count, int(inside.sum()) - 1)].numpy()]] = True
    return fog


class _Scene:
    """Gaussians with some of their training photos."""

    def __init__(self, splats: Splats, dataset: Dataset, cameras: Sequence[Camera]) -> None:
        self._dataset, self._frame, self._splats = dataset, frame_of(dataset), splats
        self._poses = {camera.name: self._frame.viewmat(camera) for camera in cameras}
        shaded = splats.with_sh_degree(min(splats.sh_degree, 3))
        self.gaussians = from_splats(shaded, self._frame, torch.device("cpu"))
        self.views = list(self._read(evenly_spaced(dataset.train, _PHOTOS)))
        if not self.views:
            raise InputError(f"--clean has nothing to go by: the masks of {dataset.root} hide every photo.")

    def _read(self, indices: Sequence[int]) -> Iterator[View]:
        for index in indices:
            view = load_view(self._dataset, self._frame, index, self._splats.background)
            if (pose := self._poses.get(self._dataset.cameras[index].name)) is not None:
                view = replace(view, viewmat=torch.tensor(pose[None], dtype=torch.float32))
            if has_pixels(view.valid):
                yield view

    def part(self, rows: Tensor) -> dict[str, Tensor]:
        return {name: tensor[rows] for name, tensor in self.gaussians.items()}

    def within_reach(self) -> Tensor:
        """bool [N]."""
        eyes = self._frame.to_local(np.array([camera.center for camera in self._dataset.cameras]))
        return torch.from_numpy(KDTree(eyes).query(self.gaussians["means"].numpy())[0] < _REACH)

    def harm_and_support(self) -> tuple[Tensor, Tensor]:
        """[N] each. Harm is the squared error that removing one would add, for each pixel's worth of it.

        A picture is linear in each opacity, so removal subtracts d, its derivative by the log opacity, and
        the error r^2 grows by d^2 - 2 r d. With random signs s, the mean of (s . d)^2 is the sum of d^2.

        Support is the number of photos that really see it: 1 / sum(p^2), where p is each one's share of its
        blend weight. It is NaN if none of these photos does, since one of the others may.
        """
        logits = self.gaussians["opacities"].clamp(-8, 8).requires_grad_()
        by_log, random = 1 / (1 - logits.detach().sigmoid()), torch.Generator().manual_seed(0)
        errors, weights, squares = (torch.zeros_like(logits) for _ in range(3))
        for view in self.views:
            gaussians = self.gaussians | {"opacities": logits}
            image, alpha, info = draw(gaussians, view, antialiased=self._splats.antialiased)
            weight = blend_weights(info, torch.ones_like(alpha))[:, 0]
            weights, squares = weights + weight, squares + weight.square()
            residual = _residual(image, view)
            signs = (torch.rand(image.shape, generator=random) - 0.5).sign()
            (spread,) = torch.autograd.grad(residual, logits, signs, retain_graph=True)
            (slope,) = torch.autograd.grad(residual, logits, residual.detach())
            errors += ((spread * by_log).square() - 2 * slope * by_log) / 3
        support = weights.square() / squares * max(len(self._dataset.train) / _PHOTOS, 1)
        return errors / weights.clamp(min=1e-6), support.where(weights > _LEAST_WEIGHT, torch.nan)

    @torch.no_grad()
    def errors(self, rows: Tensor) -> Tensor:
        """The mean squared error of each photo, with only these Gaussians."""
        part, views = self.part(rows), self.views
        images = (draw(part, view, antialiased=self._splats.antialiased).image for view in views)
        return torch.stack([r.square().mean() for r in map(_residual, images, views)]).clamp(min=1e-6)


def _residual(image: Tensor, view: View) -> Tensor:
    residual = image.clamp(0, 1) - view.rgb / 255
    return residual if view.valid is None else residual * view.valid[..., None]


@torch.no_grad()
def _seen_through(scene: _Scene, eligible: Tensor) -> Tensor:
    """bool [N]: the `eligible` Gaussians that hang in the air.

    A surface is seen through only at its outline, which few cameras see it in. Fog is from many sides.
    """
    found = torch.zeros_like(eligible)
    for _ in range(_LAYERS):
        left = ~found
        part = scene.part(left)
        votes = sum(_votes(part, view) for view in evenly_spaced(scene.views, _PHOTOS // 2))
        seen, through = torch.as_tensor(votes)
        new = eligible[left] & (through >= (_SHARE_OF_CAMERAS * seen).clamp(min=_FEWEST_CAMERAS))
        if new.all() or not new.any():
            break
        found[left] = new
    return found


def _votes(gaussians: dict[str, Tensor], view: View) -> Tensor:
    """int [2, N]: whether this camera sees each Gaussian, and whether it sees through it."""
    height, width = view.rgb.shape[:2]
    zoom = min(_DEPTH_SIDE / max(height, width), 1)
    no_photo = torch.empty(max(round(zoom * height), 1), max(round(zoom * width), 1), 0)
    view = replace(view, K=view.K * torch.tensor([[zoom], [zoom], [1]]), rgb=no_photo)
    depths = depths_of(gaussians["means"], view.viewmat[0]).clamp(min=NEAR_PLANE)
    nearness, alpha, info = draw(gaussians, view, colors=1 / depths[:, None])
    # An outline is soft, so each pixel counts as the nearest of its neighbours.
    nearness = torch.nn.functional.max_pool2d(nearness[None, ..., 0], 3, stride=1, padding=1)[..., None]
    weights, shown = blend_weights(info, torch.cat([torch.ones_like(alpha), nearness], dim=-1)).T
    seen = weights > _LEAST_WEIGHT
    return torch.stack([seen, seen & (_BEYOND * shown * depths < weights)]).int()


def _affordable(scene: _Scene, suspects: Tensor, helpful: int, inside: Tensor) -> int:
    """How many of the suspects can go, from the first on. Removing the first `helpful` should be a gain."""
    whole = scene.errors(torch.ones_like(inside))
    slack = 0 if inside.all() else (scene.errors(inside) - whole).clamp(min=0) * _ALLOWED_OF_CROP / _ALLOWED

    def error(count: int) -> float:
        rest = torch.ones_like(inside).index_fill_(0, suspects[:count], False)
        return float((scene.errors(rest) + slack).log().mean().exp())

    # What removing the harmful ones gains is not spent on the others.
    least, start = min((error(count), count) for count in {0, helpful})
    counts = np.unique(np.linspace(start, len(suspects), 64).astype(int)).tolist()
    return counts[bisect_left(counts, True, lo=1, key=lambda n: error(n) > (1 + _ALLOWED) * least) - 1]

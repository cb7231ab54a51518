"""Whether a splat file lies in a dataset's frame."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import avg_pool2d

from splat_densify.data.dataset import Dataset
from splat_densify.data.splats import Splats
from splat_densify.data.splats.location import with_location
from splat_densify.train.frame import evenly_spaced, frame_of
from splat_densify.train.model import draw, from_splats
from splat_densify.train.views import View, load_view

_PHOTOS, _SIZE = 6, 128
_LEAST_COVER = 0.002  # of all pixels: a cropped subject may be small
_LEAST_LIKENESS = 0.25
_BLUR = 9  # pixels. What is coarser is left out, since sky above ground is alike in any frame


def placed(splats: Splats, dataset: Dataset) -> Splats:
    """`splats` back in the frame of a georeferenced dataset, if their file withholds its location."""
    if splats.levelled or not splats.withheld:
        return splats
    return with_location(splats, frame_of(dataset).offset)


def frame_mismatch(splats: Splats, dataset: Dataset) -> str | None:
    """A sentence on why the Gaussians do not seem to show the dataset's scene, or None if they do.

    They pass if they lie on the dataset's points, or if small renders share their detail with the photos.
    """
    if splats.scale != 1:
        return "was exported with --scale, so the dataset's cameras no longer fit it. Give the unscaled file."
    if _on_the_points(splats, dataset):
        return None
    splats = splats.with_sh_degree(0)  # All are drawn: a sample of a large model shows only haze or holes.
    dataset = dataset.with_max_size(_SIZE)
    frame = frame_of(dataset)
    gaussians = from_splats(splats, frame, torch.device("cpu"))
    indices = evenly_spaced(range(len(dataset.cameras)), _PHOTOS)
    sums = sum(_compare(gaussians, load_view(dataset, frame, index, splats.background)) for index in indices)
    pixels, covered, joint, rendered, seen = torch.as_tensor(sums).tolist()
    if covered <= _LEAST_COVER * pixels:
        finding = "the dataset's cameras see next to none of its Gaussians"
    elif joint < _LEAST_LIKENESS * (rendered * seen) ** 0.5:
        finding = "from the dataset's cameras, its Gaussians look nothing like the photos"
    else:
        return None
    return (
        f"seems to lie in another frame than the dataset, or to show another scene: {finding}. Many trainers "
        "and editors move, turn or rescale a scene. It needs to be in the coordinates of the dataset's model."
    )


def _on_the_points(splats: Splats, dataset: Dataset) -> bool:
    """Whether, as in a barely trained model, they are nearer to the points than those to each other."""
    if len(dataset.points) < 2:
        return False
    points = KDTree(dataset.points)
    spacing = np.median(points.query(dataset.points[:: points.n // 2000 + 1], k=2)[0][:, 1])
    return bool(
        np.median(points.query(splats.means[:: len(splats) // 2000 + 1] + splats.offset)[0]) < spacing
    )


@torch.no_grad()
def _compare(gaussians: Mapping[str, Tensor], view: View) -> Tensor:
    """The pixels, those that are covered, and there the sums of x y, x x and y y over both images' detail."""
    image, alpha, _ = draw(gaussians, view)
    grey = torch.stack([image.clamp(0, 1).mean(-1), view.rgb.float().mean(-1) / 255])[:, None]
    size = min(_BLUR, (min(grey.shape[2:]) - 1) | 1)
    x, y = (grey - avg_pool2d(grey, size, 1, size // 2, count_include_pad=False))[:, 0]
    covered = alpha[0, ..., 0] > 0.5
    if view.valid is not None:
        covered &= view.valid
    x, y = x[covered], y[covered]
    return torch.tensor([covered.numel(), len(x), x @ y, x @ x, y @ y], dtype=torch.float64)

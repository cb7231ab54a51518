"""`--stereo`: how many start points a run takes from matching its photos, and finding them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from splat_densify.data.dataset import Dataset, Photo
from splat_densify.method.stereo import Seeds, stereo_seeds
from splat_densify.train.frame import Frame

Report = Callable[[int, int], None]

_FEW_PHOTOS = 40
# A step takes about as long as its Gaussians, a third of its pixels and this many more Gaussians would.
_STEP_OVERHEAD = 7_000
_WORK_A_SEED = 9_000  # in that unit, so that matching takes under a tenth of the run


def seeds_wanted(choice: str, dataset: Dataset, start: int, budget: int, steps: int) -> int:
    """`start` is the most Gaussians that the run may begin with.

    Few photos give a cloud with large holes, so seeds then also take the place of some of its points. `auto`
    does without where it has no time to add half as many points as there are.
    """
    points, photos = len(dataset.points), len(dataset.train)
    count = start if photos <= _FEW_PHOTOS and points < 2 * start else max(start - points, 0)
    if choice != "auto":
        return count if choice == "on" else 0
    camera = dataset.cameras[dataset.train[0]]
    work = steps * (budget + camera.width * camera.height // 3 + _STEP_OVERHEAD)
    count = min(count, work // _WORK_A_SEED)
    return count if 2 * count >= points and photos > 1 else 0


def find_seeds(
    dataset: Dataset, frame: Frame, count: int, seed: int, device: torch.device, report: Report | None
) -> Seeds:
    """In local coordinates, from the training photos alone."""
    cameras = [dataset.cameras[index] for index in dataset.train]
    return stereo_seeds(
        _OfPhotos(dataset, lambda photo: photo.rgb),
        np.linalg.inv([frame.viewmat(camera) for camera in cameras]),
        np.array([camera.K for camera in cameras]),
        count,
        points=frame.to_local(dataset.points),
        masks=_OfPhotos(dataset, _shown),
        device=device,
        seed=seed,
        report=report,
    )


def _shown(photo: Photo) -> np.ndarray | None:
    if photo.alpha is None:
        return photo.valid
    return photo.alpha > 127 if photo.valid is None else photo.valid & (photo.alpha > 127)


class _OfPhotos(Sequence[Any]):
    """One part of each training photo, which is read when it is asked for."""

    def __init__(self, dataset: Dataset, part: Callable[[Photo], Any]) -> None:
        self._dataset, self._part = dataset, part

    def __len__(self) -> int:
        return len(self._dataset.train)

    def __getitem__(self, index: Any) -> Any:
        return self._part(self._dataset.photo(self._dataset.train[index]))

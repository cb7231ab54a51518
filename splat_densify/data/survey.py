"""A bounded sample of the training photos, small, for measurements that must be quick on any dataset."""

from collections.abc import Sequence

import numpy as np

from splat_densify.data.dataset import Camera, Dataset, Photo

_SIZE = 160  # pixels; fixed, so that --max-size does not change what is measured


def evenly(indices: Sequence[int], most: int) -> list[int]:
    """At most `most` of `indices`, spread from the first to the last."""
    places = np.linspace(0, len(indices) - 1, min(most, len(indices)))
    return [indices[round(place)] for place in places]


def thumbnail(dataset: Dataset, index: int) -> tuple[Camera, Photo]:
    """A small copy of a photo, with its camera. It does not enter the dataset's cache."""
    view = dataset.views[index]
    return view.camera(_SIZE), view.photo(_SIZE)

"""Recognising an object that was photographed or rendered against one plain colour."""

import numpy as np

from splat_densify.data.dataset import Dataset, Photo
from splat_densify.data.survey import evenly, thumbnail

_PHOTOS = 16
_RIM = 3  # pixels of a thumbnail
TOLERANCE = 6  # 8-bit levels, for JPEG's noise
_OF_RIM = 0.7  # the share of all rim pixels that must have the colour
_OF_SIDE = 0.3  # and of each side alone: a sky or a wall does not reach round to the opposite side


def plain_background(dataset: Dataset) -> tuple[int, int, int] | None:
    """The 8-bit colour that surrounds the subject on all four sides of the training photos, if one does.

    The subject may touch the rim. Photos with alpha say themselves where the scene is empty, and have none.
    """
    photos = _sample(dataset)
    if not photos or any(photo.alpha is not None for photo in photos):
        return None
    sides = [np.concatenate(side) for side in zip(*map(_sides, photos), strict=True)]
    if min(map(len, sides)) == 0:
        return None
    color = np.median(np.concatenate(sides), axis=0).round()
    plain = [np.abs(side - color).max(axis=1) <= TOLERANCE for side in sides]
    if np.concatenate(plain).mean() < _OF_RIM or min(side.mean() for side in plain) < _OF_SIDE:
        return None
    red, green, blue = map(int, color)
    return red, green, blue


def has_alpha(dataset: Dataset) -> bool:
    """Whether a sample of the training photos has transparent pixels."""
    return any(photo.alpha is not None for photo in _sample(dataset))


def _sample(dataset: Dataset) -> list[Photo]:
    return [thumbnail(dataset, index)[1] for index in evenly(dataset.train, _PHOTOS)]


def _sides(photo: Photo) -> list[np.ndarray]:
    """The colours [N, 3] that count along the top, the bottom, the left and the right."""
    valid = np.ones(photo.rgb.shape[:2], bool) if photo.valid is None else photo.valid
    strips = np.s_[:_RIM], np.s_[-_RIM:], np.s_[:, :_RIM], np.s_[:, -_RIM:]
    return [photo.rgb[strip][valid[strip]] for strip in strips]

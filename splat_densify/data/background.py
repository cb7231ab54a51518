"""Recognising an object that was photographed or rendered against one plain colour."""

import numpy as np

from splat_densify.data.dataset import Camera, Dataset, Photo
from splat_densify.data.survey import evenly, thumbnail

_PHOTOS = 16
_RIM = 3  # pixels of a thumbnail
TOLERANCE = 6  # 8-bit levels, for JPEG's noise
_OF_RIM, _OF_EACH_SIDE = 0.7, 0.3  # the shares that a colour fills if it surrounds the subject
_OF_TOP, _OF_FLANKS = 0.8, 0.2  # and if the subject stands on a table or a floor


def plain_background(dataset: Dataset) -> tuple[int, int, int] | None:
    """The 8-bit colour behind the subject of the training photos, if it is plain.

    It either surrounds the subject on all four sides, or it fills one side and reaches down the two next
    to it, as above a table. A wall or the sky over a street does that too, so the cameras must then also
    go round the subject. The subject may touch the rim. Photos with alpha say themselves where the scene
    is empty, and have no background.
    """
    photos = _sample(dataset)
    if not photos or any(photo.alpha is not None for photo in photos):
        return None
    sides = [np.concatenate(side) for side in zip(*map(_sides, photos), strict=True)]
    if min(map(len, sides)) == 0:
        return None
    rim = np.concatenate(sides)
    color = _median(rim)
    if _share(rim, color) >= _OF_RIM and all(_share(side, color) >= _OF_EACH_SIDE for side in sides):
        return color
    if _go_round([dataset.cameras[index] for index in evenly(dataset.train, _PHOTOS)]):
        for turn, top in enumerate(sides):  # photos may be stored on their side
            color, flanks = _median(top), (sides[turn - 1], sides[turn - 3])
            if _share(top, color) >= _OF_TOP and all(_share(side, color) >= _OF_FLANKS for side in flanks):
                return color
    return None


def has_alpha(dataset: Dataset) -> bool:
    """Whether a sample of the training photos has transparent pixels."""
    return any(photo.alpha is not None for photo in _sample(dataset))


def _sample(dataset: Dataset) -> list[Photo]:
    return [thumbnail(dataset, index)[1] for index in evenly(dataset.train, _PHOTOS)]


def _sides(photo: Photo) -> list[np.ndarray]:
    """The colours [N, 3] that count along the top, the right, the bottom and the left."""
    valid = np.ones(photo.rgb.shape[:2], bool) if photo.valid is None else photo.valid
    strips = np.s_[:_RIM], np.s_[:, -_RIM:], np.s_[-_RIM:], np.s_[:, :_RIM]
    return [photo.rgb[strip][valid[strip]] for strip in strips]


def _median(pixels: np.ndarray) -> tuple[int, int, int]:
    red, green, blue = map(int, np.median(pixels, axis=0).round())
    return red, green, blue


def _share(pixels: np.ndarray, color: tuple[int, int, int]) -> float:
    return float(np.mean(np.abs(pixels - np.array(color)).max(axis=1) <= TOLERANCE))


def _go_round(cameras: list[Camera]) -> bool:
    """Whether nearly all look inwards, and two of them in directions more than a right angle apart."""
    axes = np.array([camera.world_to_camera[2, :3] for camera in cameras])
    centers = np.array([camera.center for camera in cameras])
    inwards = ((centers.mean(axis=0) - centers) * axes).sum(axis=1) > 0
    return bool(inwards.mean() >= 0.8 and (axes @ axes.T).min() < 0)

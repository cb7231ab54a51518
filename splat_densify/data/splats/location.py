"""Keeping the place on Earth of a georeferenced scene out of the files that are made for sharing.

It lies in the offset, or else in the positions themselves. In Earth-centred coordinates it also lies in the
tilt of the ground, which gives latitude and longitude, so such a scene is turned as well.
"""

import hashlib
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.moving import carried
from splat_densify.errors import InputError

# A scene without an offset is georeferenced if it lies this many units, and radii, from the origin.
_FAR, _FAR_RADII = 10_000, 20
_EARTH = np.array([6_378_137, 6_378_137, 6_356_752.314])  # the half axes of WGS 84
_HIGHEST = 10_000  # metres


def location_of(splats: Splats) -> np.ndarray | None:
    """[3]: a point of the scene in COLMAP's frame, if that frame seems to be a map's or the Earth's."""
    if splats.offset.any():
        return splats.offset
    points = splats.means[:: len(splats) // 10_000 + 1].astype(np.float64)
    if not len(points := points[np.isfinite(points).all(axis=1)]):
        return None
    middle = np.median(points, axis=0)
    radius = np.median(np.linalg.norm(points - middle, axis=1))
    return middle if np.linalg.norm(middle) > max(_FAR, _FAR_RADII * radius) else None


def earth_centred(latitude: ArrayLike, longitude: ArrayLike, altitude: ArrayLike) -> np.ndarray:
    """[..., 3] in metres, from degrees and metres."""
    north, east = np.radians(latitude), np.radians(longitude)
    up = np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)
    ground = _EARTH**2 * up / np.linalg.norm(_EARTH * up, axis=-1, keepdims=True)
    return ground + np.asarray(altitude)[..., None] * up


def local_axes(location: np.ndarray) -> np.ndarray:
    """The rows are east, down and north at a place in Earth-centred coordinates. Other axes stay."""
    x, y, z = location
    height = (np.linalg.norm(location / _EARTH) - 1) * _EARTH[0]
    # A UTM northing can equal the Earth's radius. As an Earth-centred place, that would be in the open sea.
    if abs(height) > _HIGHEST or (0 < x < 1e6 and y > 0 and abs(z) < _HIGHEST):
        return np.eye(3)
    up, longitude = location / _EARTH**2, np.arctan2(y, x)
    up, east = up / np.linalg.norm(up), np.array([-np.sin(longitude), np.cos(longitude), 0])
    return np.stack([east, -up, np.cross(up, east)])


def without_location(splats: Splats, location: np.ndarray | None = None) -> Splats:
    """Around the origin, and on `local_axes`. A scene that is not georeferenced is returned as it is.

    `location` is that of the whole scene, if these Gaussians are a part of it.
    """
    if splats.place:
        splats = replace(splats, place=())
    if location is None and (location := location_of(splats)) is None:
        return splats
    local = carried(splats, local_axes(location), location - splats.offset)
    return replace(local, offset=np.zeros(3), withheld=_check(location))


def with_location(splats: Splats, location: np.ndarray) -> Splats:
    """The inverse of `without_location`."""
    confirm_location(splats, location)
    return replace(carried(splats, local_axes(location).T, np.zeros(3)), offset=location, withheld="")


def confirm_location(splats: Splats, location: np.ndarray) -> None:
    """A location that is off by a step would pass for the right one, and only spoil the pictures."""
    if splats.withheld != _check(location):
        raise InputError(
            "The splat file was exported without its location, and this dataset does not restore it. "
            "Give the PLY that it was made from, or export that again with --keep-location."
        )


def _check(location: np.ndarray) -> str:
    """16 bits. They give nothing away, since every cubic centimetre holds places with the same ones."""
    return hashlib.sha256(np.round(1e4 * location).astype("<i8").tobytes()).hexdigest()[:4]

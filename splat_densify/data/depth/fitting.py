"""The unit of measured depth maps, and whether they belong to their photos at all.

A map is tested against probes: the dataset's points, or without enough of them the points of other photos'
maps. A probe on the map speaks for the map, and one in front of it against. One behind it is hidden.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splat_densify.data.dataset import Camera, Dataset
from splat_densify.data.depth.maps import DepthMaps, rays
from splat_densify.errors import InputError

SIZE = 128  # pixels, at which maps are tested
_SEARCHED = 16  # photos that decide the unit
_PARTNERS, _PROBES = 6, 200  # the maps that probe one map, and the points of each
_MOST_POINTS = 20_000
FEWEST_PROBES = 20
_NEAR, _EXACT = 0.05, 0.02  # differences of log depth
_LEAST_AGREEMENT = 0.7  # right maps reach 0.95 even with 3% of noise, and those of the next photo 0.5
_BENDS = 0.75, 1.33  # Measurements fit worse under these powers.
_SAME_COLOR = 40  # of 255. Without colours, cameras that glide over a plane would fit any unit


class Misfit(InputError):
    """The maps can be read, but no one unit makes them fit the cameras."""


class _Probes(NamedTuple):
    """Points at `fixed + scale * scaled` [3, N] in a camera's axes, and perhaps their colours [N, 3]."""

    fixed: np.ndarray
    scaled: np.ndarray
    colors: np.ndarray | None


def fit_unit(dataset: Dataset, maps: DepthMaps) -> DepthMaps:
    """`maps` in the dataset's unit, without the single ones that are empty or contradict the rest."""
    dataset = dataset.with_max_size(SIZE)
    stored = read_all(dataset, maps)
    test = _Test(dataset, stored)
    scale, merit = test.best_scale()
    distances = _Test(dataset, {i: depth / _ray_lengths(dataset.cameras[i]) for i, depth in stored.items()})
    if along_rays := (better := distances.best_scale(scale))[1] > 1.1 * merit:
        test, (scale, merit) = distances, better
    shares = {index: share for index in stored if (share := test.agreement(index, scale)) is not None}
    if not shares:
        raise Misfit("The depth maps overlap neither each other nor any points, so their unit is unknown.")
    if (usual := float(np.median(list(shares.values())))) < _LEAST_AGREEMENT:
        raise Misfit(
            f"In the unit that fits best, the depth maps agree with {test.witness} in only {usual:.0%} of "
            "the places."
        )
    if any(test.bent(power).best_scale(scale)[1] > merit for power in _BENDS):
        raise Misfit("The depth maps rise with depth, but not in proportion to it.")
    kept = [index for index in stored if shares.get(index, usual) >= usual / 2]
    return replace(maps.only(kept), scale=maps.scale * scale, along_rays=along_rays)


def read_all(dataset: Dataset, maps: DepthMaps) -> dict[int, np.ndarray]:
    """Those that can be read and are not empty. It is an error if most cannot be read."""
    stored, errors = {}, []
    for index in maps.files:
        try:
            if (depth := maps.read(dataset, index)).any():
                stored[index] = depth
        except InputError as error:
            errors.append(error)
    if len(errors) > len(stored):
        raise errors[0]
    if not stored:
        raise InputError("The depth maps are empty: no value is finite and above 0.")
    return stored


def landing(camera: Camera, local: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of the points [3, N] in a camera's axes that are in its view: the indices, rows, columns and depths."""
    x, y, z = camera.K @ local
    seen = np.flatnonzero((x > 0) & (x < camera.width * z) & (y > 0) & (y < camera.height * z))
    return seen, (y[seen] / z[seen]).astype(int), (x[seen] / z[seen]).astype(int), z[seen]


class _Test:
    def __init__(self, dataset: Dataset, depths: dict[int, np.ndarray]) -> None:
        self._dataset, self._depths, self._indices = dataset, depths, list(depths)
        self._searched = self._indices[:: -(-len(depths) // _SEARCHED)]
        self._points = dataset.points[:: len(dataset.points) // _MOST_POINTS + 1]
        cameras = [dataset.cameras[index] for index in depths]
        self._centers = np.array([camera.center for camera in cameras])
        self._axes = np.array([camera.world_to_camera[2, :3] for camera in cameras])
        self._spread = float(np.median(np.linalg.norm(self._centers - np.median(self._centers, 0), axis=1)))
        self._typical = float(np.median([np.median(depths[i][depths[i] > 0]) for i in self._searched]))
        errors = [self._errors(index, self._of_points(index), 1.0)[0] for index in self._searched]
        self._by_points = np.median([len(error) for error in errors]) >= FEWEST_PROBES
        if self._by_points:
            self._guess = float(np.exp(np.median(np.concatenate(errors))))
        else:
            self._guess = 2 * self._spread / self._typical or 1.0
        self.witness = "the dataset's points" if self._by_points else "each other"

    def bent(self, power: float) -> "_Test":
        factor = self._typical ** (1 - power)
        return _Test(self._dataset, {index: factor * depth**power for index, depth in self._depths.items()})

    def best_scale(self, near: float | None = None) -> tuple[float, float]:
        """The scale at which most probes lie on the maps, and about how many do."""
        probes = {index: self._probes(index, colored=True) for index in self._searched}

        def merit(scale: float, tolerance: float = _EXACT) -> float:
            found = (self._errors(index, own, scale) for index, own in probes.items())
            return float(sum(np.exp(-((errors / tolerance) ** 2)) @ alike for errors, alike in found))

        reach = 0.24 if near else 2.0 if self._by_points else 4.5
        scales = (near or self._guess) * np.exp(np.arange(-reach, reach, 0.08))
        scale = max(scales, key=lambda scale: merit(scale, 2 * _NEAR))
        scale = max(scale * np.exp(np.arange(-0.08, 0.08, 0.005)), key=merit)
        metric = 10.0 ** round(np.log10(scale))  # poses in metres or millimetres are taken at their word
        return float(metric if merit(metric) > 0.95 * merit(scale) else scale), merit(scale)

    def agreement(self, index: int, scale: float) -> float | None:
        """The share of the probes that are not hidden which lie on the map. None if there are too few."""
        errors, _ = self._errors(index, self._probes(index, colored=False), scale)
        if len(errors) < FEWEST_PROBES:
            return None
        return float((abs(errors) < _NEAR).sum() / max((errors < _NEAR).sum(), len(errors) / 10))

    def _probes(self, index: int, colored: bool) -> _Probes:
        return self._of_points(index) if self._by_points else self._of_maps(index, colored)

    def _of_points(self, index: int) -> _Probes:
        camera = self._dataset.cameras[index]
        fixed = camera.world_to_camera[:3, :3] @ (self._points - camera.center).T
        fixed = fixed[:, landing(camera, fixed)[0]]
        fixed = fixed[:, :: fixed.shape[1] // (_PARTNERS * _PROBES) + 1]
        return _Probes(fixed, np.zeros_like(fixed), None)

    def _of_maps(self, index: int, colored: bool) -> _Probes:
        camera = self._dataset.cameras[index]
        rotation = camera.world_to_camera[:3, :3]
        fixed, scaled, colors = [np.zeros((3, 0))], [np.zeros((3, 0))], [np.zeros((0, 3))]
        for partner in self._partners(camera):
            other, depth = self._dataset.cameras[partner], self._depths[partner]
            known = np.flatnonzero(depth)
            row, column = np.divmod(np.random.default_rng(0).choice(known, _PROBES), other.width)
            x, y = rays(other)
            local = np.stack([x[0, column], y[row, 0], np.ones(_PROBES)]) * depth[row, column]
            fixed.append(np.tile(rotation @ (other.center - camera.center), (_PROBES, 1)).T)
            scaled.append(rotation @ other.world_to_camera[:3, :3].T @ local)
            if colored:
                colors.append(self._dataset.photo(partner).rgb[row, column])
        return _Probes(np.hstack(fixed), np.hstack(scaled), np.vstack(colors) if colored else None)

    def _partners(self, camera: Camera) -> Sequence[int]:
        """Photos that look alike, from near to far: the near ones overlap, and the far ones tell the unit."""
        apart = np.linalg.norm(self._centers - camera.center, axis=1) / (self._spread or 1.0)
        order = np.argsort(apart + np.linalg.norm(self._axes - camera.world_to_camera[2, :3], axis=1))[1:]
        last = min(max(len(order) // 6, _PARTNERS), len(order))
        ranks = np.unique(np.linspace(0, last - 1, min(_PARTNERS, last)).round().astype(int))
        return [self._indices[position] for position in order[ranks]]

    def _errors(self, index: int, probes: _Probes, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """For the probes that land on the map: log(their depth / the map's), and whether colours match."""
        camera, depth = self._dataset.cameras[index], self._depths[index]
        landed = landing(camera, probes.fixed + scale * probes.scaled)
        known = depth[landed[1:3]] > 0
        seen, row, column, z = (values[known] for values in landed)
        errors = np.log(z / (scale * depth[row, column]))
        if probes.colors is None:
            return errors, np.ones(len(errors))
        differences = abs(probes.colors[seen] - self._dataset.photo(index).rgb[row, column])
        return errors, differences.mean(1) < _SAME_COLOR


def _ray_lengths(camera: Camera) -> np.ndarray:
    x, y = rays(camera)
    return np.sqrt(x * x + y * y + 1).astype(np.float32)

"""`build_mesh`: choosing what to mesh and how finely, and running the stages."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.errors import InputError
from splat_densify.present.cropping import Box
from splat_densify.present.framing import frame, sample_positions
from splat_densify.present.meshing import surface
from splat_densify.present.meshing.depth_maps import DepthMap, depth_maps
from splat_densify.present.meshing.fusion import CELLS, REACH, Grid, fuse
from splat_densify.train.frame import Frame, evenly_spaced

_MOST_CAMERAS = 400
_FAR = 2.0  # times the radius of the cameras or of half the Gaussians: the backdrop and the sky lie beyond
_PIXELS = 1.5  # across a cell, at the usual depth
_MOST_BLOCKS = 26_000  # The cells grow until so many hold the surface, which bounds time and memory.
_BLOCKS_AT_ONCE = 1024  # So few keep the float32 heights in their stack exact to a thousandth of a cell.
_STRIDE = 3  # pixels between the rays that say where blocks are needed
_MARGIN = 1.5  # cells around their points, so that no block is missed whose corner the surface cuts
_CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T
_PLAIN = 0.1  # the contrast, of 255, that any pixel counts with
_LEAST_SUPPORT = 1.4  # so two cameras at the usual depth, or one that is close
_FEW_CAMERAS = 6  # Up to so many, one is enough.

Report = Callable[[str, int, int], None]


class _Sighting(NamedTuple):
    """The points [M, 3] that a camera sees of what is to be meshed, with their depths and contrasts [M]."""

    points: np.ndarray
    depths: np.ndarray
    contrasts: np.ndarray


def build_mesh(
    splats: Splats,
    cameras: Sequence[Camera],
    device: torch.device,
    *,
    region: Box | None = None,
    faces: int | None = None,
    report: Report = lambda *_: None,
) -> surface.Mesh:
    """The surface that `cameras` see of `splats`, which are drawable, in the coordinates of their means.

    The whole scene is rendered, so what a `region` leaves out still hides what lies behind it.
    `report` hears how many of a stage's items are done, from 0 on, and how many there are. The stages are
    "view", "part" and "finish".
    """
    cameras, first_view = evenly_spaced(cameras, _MOST_CAMERAS), frame(splats, cameras)
    local = Frame(tuple((first_view.target + splats.offset).tolist()), first_view.distance, 1.0)
    region = region and region.moved(np.eye(3), first_view.target, 1 / local.unit)
    maps = []
    report("view", 0, len(cameras))
    for each in depth_maps(splats, cameras, local, device):
        maps.append(each)
        report("view", len(maps), len(cameras))

    means = local.to_local(sample_positions(splats) + splats.offset)
    least_support = _LEAST_SUPPORT * (len(maps) > _FEW_CAMERAS)
    focal = float(np.median([each.K[0, 0] for each in maps]))
    if (grid := _grid(_sightings(maps, means, region), focal, least_support)) is None:
        raise _no_surface(region)
    batches = np.split(grid.blocks, range(_BLOCKS_AT_ONCE, len(grid.blocks), _BLOCKS_AT_ONCE))
    parts = []
    report("part", 0, len(batches))
    for blocks in batches:
        parts.append(surface.triangles(fuse(maps, grid._replace(blocks=blocks)), blocks))
        report("part", len(parts), len(batches))

    report("finish", 0, 1)
    mesh = surface.smoothed(surface.supported(surface.welded(parts), least_support))
    if region is not None:
        mesh = mesh.select(region.contains(mesh.vertices * grid.cell)[mesh.faces].all(axis=1))
    if not len((mesh := surface.without_crumbs(mesh)).faces):
        raise _no_surface(region)
    mesh = surface.simplified(mesh, faces or len(mesh.faces))
    return replace(mesh, vertices=mesh.vertices * (grid.cell * local.unit) + first_view.target)


def _sightings(maps: Sequence[DepthMap], means: np.ndarray, region: Box | None) -> list[_Sighting]:
    middle = np.median(means, axis=0)
    eyes = np.linalg.norm([each.eye - middle for each in maps], axis=1)
    radius = _FAR * max(np.median(np.linalg.norm(means - middle, axis=1)), np.quantile(eyes, 0.9))
    sightings = []
    for each in maps:
        points, depths = each.points()[::_STRIDE, ::_STRIDE], each.depth[::_STRIDE, ::_STRIDE]
        wanted = (depths > 0) & (np.linalg.norm(points - middle, axis=-1) < radius)
        if region is not None:
            wanted &= region.contains(points)
        grey = each.colors[::_STRIDE, ::_STRIDE].mean(axis=2, dtype=np.float32)
        contrasts = np.abs(np.diff(grey, axis=1, append=grey[:, -1:])) + _PLAIN
        sightings.append(_Sighting(points[wanted], depths[wanted], contrasts[wanted]))
    return sightings


def _grid(sightings: Sequence[_Sighting], focal: float, least_support: float) -> Grid | None:
    """The usual depth is the median of where the pictures have detail, which a plain background lacks."""
    if not len(depths := np.concatenate([sighting.depths for sighting in sightings])):
        return None
    order = depths.argsort()
    detail = np.concatenate([sighting.contrasts for sighting in sightings])[order].cumsum(dtype=float)
    depth = float(depths[order[detail.searchsorted(detail[-1] / 2)]])
    cell = _PIXELS * depth / focal
    while True:
        found, support = map(np.concatenate, zip(*(_blocks(s, cell, depth) for s in sightings), strict=True))
        _, first, same = np.unique(surface.keys(found), return_index=True, return_inverse=True)
        blocks = found[first[np.bincount(same, support) > least_support]]
        if len(blocks) <= _MOST_BLOCKS:
            return Grid(cell, blocks, depth)
        cell *= 1.02 * (len(blocks) / _MOST_BLOCKS) ** 0.45  # A rough surface's fall faster than 1 / cell^2.


def _blocks(sighting: _Sighting, cell: float, depth: float) -> tuple[np.ndarray, np.ndarray]:
    """Those within `_MARGIN` of the points, each once, and the support that it may give them."""
    near = sighting.depths < REACH * depth
    places, support = sighting.points[near] / cell, depth / sighting.depths[near]
    low, high = (np.floor((places + side * _MARGIN) / CELLS).astype(np.int64) for side in (-1, 1))
    rows = np.unique(surface.keys(low + high), return_index=True)[1]
    blocks = np.where(_CORNERS, high[rows, None], low[rows, None]).reshape(-1, 3)
    first = np.unique(surface.keys(blocks), return_index=True)[1]
    return blocks[first], support[rows[first // len(_CORNERS)]]


def _no_surface(region: Box | None) -> InputError:
    if region is None:
        return InputError(
            "The cameras agree on no opaque surface. Either the Gaussians are all haze, or the cameras "
            "belong to another scene or frame."
        )
    return InputError("The cameras see no surface in the box of --crop. Choose a larger one, or `auto`.")

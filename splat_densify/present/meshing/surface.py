"""Triangles where the fused distance is zero, and what is done to them afterwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import fast_simplification
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from splat_densify.present.meshing.fusion import CELLS, SAMPLES, Field

_LEAST_DISTANCE = 0.02  # It keeps a vertex a hundredth of a cell from a sample, so that its edge is known.
_CRUMB = 0.005  # A loose piece with a smaller share of the largest one's faces is noise.
_PATCH = 24  # rounds of averaging
_PULLS = (0.6, -0.62) * 4  # towards the mean of the neighbours


@dataclass(frozen=True)
class Mesh:
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # int [F, 3], anticlockwise from the air
    colors: np.ndarray  # [V, 3], from 0 to 255, as a photo has them
    support: np.ndarray  # [V], as `Field` has it

    def select(self, faces: np.ndarray) -> "Mesh":
        """With the faces that a mask or a list of indices picks, and only their vertices."""
        kept, used = self.faces[faces], np.zeros(len(self.vertices), bool)
        used[kept] = True
        return Mesh(self.vertices[used], (np.cumsum(used) - 1)[kept], self.colors[used], self.support[used])


def triangles(field: Field, blocks: np.ndarray) -> Mesh:
    """In cells. The blocks are not yet `welded`."""
    # The blocks go through as one tall stack, and the faces that this makes between them are dropped.
    stack = np.nan_to_num(field.distances, nan=1).reshape(-1, SAMPLES, SAMPLES)
    stack = np.copysign(np.abs(stack).clip(_LEAST_DISTANCE), stack)
    if not (stack.size and stack.min() < 0 < stack.max()):
        return Mesh(np.zeros((0, 3)), np.zeros((0, 3), int), np.zeros((0, 3)), np.zeros(0))
    vertices, faces, _, _ = marching_cubes(stack, 0)
    support, *sums, weights = (
        map_coordinates(values.reshape(stack.shape), vertices.T, order=1)
        for values in (field.support, *np.moveaxis(field.colors, -1, 0))
    )
    block, across = np.divmod(vertices[:, 0], SAMPLES)
    places = blocks[block.astype(int)] * CELLS + np.column_stack([across, vertices[:, 1:]])
    cells = (vertices[faces].sum(axis=1, dtype=float) / 3).astype(int)
    kept = _whole_cells(~np.isnan(field.distances)).reshape(stack.shape)[tuple(cells.T)]
    return Mesh(places, faces, np.column_stack(sums) / weights[:, None].clip(1e-30), support).select(kept)


def _whole_cells(known: np.ndarray) -> np.ndarray:
    """At its first corner, whether a cell lies within its block and has all eight corners known."""
    known = known[:, 1:] & known[:, :-1]
    known = known[:, :, 1:] & known[:, :, :-1]
    return np.pad(known[..., 1:] & known[..., :-1], [(0, 0), (0, 1), (0, 1), (0, 1)])


def welded(parts: Sequence[Mesh]) -> Mesh:
    """One mesh from the results of `triangles`, with one vertex on each edge of the grid."""
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    vertices, colors = np.vstack([p.vertices for p in parts]), np.vstack([p.colors for p in parts])
    faces = np.vstack([part.faces + start for part, start in zip(parts, starts, strict=False)])
    edges = keys(np.floor(vertices) + np.ceil(vertices))
    _, first, merged = np.unique(edges, return_index=True, return_inverse=True)
    support = np.concatenate([part.support for part in parts])
    return Mesh(vertices[first], merged[faces], colors[first], support[first])


def keys(places: np.ndarray) -> np.ndarray:
    """One number for each row of three whole ones, which are within a million of zero."""
    return places.astype(np.int64) @ [1 << 42, 1 << 21, 1]


def supported(mesh: Mesh, least: float) -> Mesh:
    """Where the support exceeds `least` over a patch of a few cells, so that it tears no pinholes."""
    mean, support = _mean_of_neighbours(mesh), mesh.support.clip(max=2 * least + 1)
    for _ in range(_PATCH):
        support = mean @ support
    return mesh.select(support[mesh.faces].mean(axis=1) > least)


def smoothed(mesh: Mesh) -> Mesh:
    """Without the ripple of single Gaussians. A step outwards follows each one inwards (Taubin, 1995)."""
    mean, vertices = _mean_of_neighbours(mesh), mesh.vertices
    for pull in _PULLS:
        vertices = vertices + pull * (mean @ vertices - vertices)
    return replace(mesh, vertices=vertices)


def without_crumbs(mesh: Mesh) -> Mesh:
    pieces = connected_components(_mean_of_neighbours(mesh), directed=False)[1][mesh.faces[:, 0]]
    sizes = np.bincount(pieces, minlength=1)
    return mesh.select(sizes[pieces] >= _CRUMB * sizes.max())


def simplified(mesh: Mesh, count: int) -> Mesh:
    """With `count` faces, or as few as its holes and pieces allow.

    Edges collapse by quadric errors (Garland and Heckbert, 1997). A vertex takes the mean colour of
    those that it stands for.
    """
    if len(mesh.faces) <= count:
        return mesh
    unit = np.ptp(mesh.vertices, axis=0).max() / 10  # The library's thresholds suit a mesh of this size.
    vertices, faces, before = mesh.vertices / unit, mesh.faces, math.inf
    while count < len(faces) < before:
        before = len(faces)
        vertices, faces = fast_simplification.simplify(vertices, faces, target_count=count)
    vertices = vertices * unit
    owners, nearest = KDTree(vertices).query(mesh.vertices)[1], KDTree(mesh.vertices).query(vertices)[1]
    sums = mesh.colors[nearest].astype(float)
    np.add.at(sums, owners, mesh.colors)
    colors = sums / (1 + np.bincount(owners, minlength=len(vertices)))[:, None]
    return Mesh(vertices, faces, colors, mesh.support[nearest])


def _mean_of_neighbours(mesh: Mesh) -> csr_matrix:
    """[V, V]: it takes values at the vertices to that mean."""
    ends, count = (mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()), len(mesh.vertices)
    one_way = csr_matrix((np.ones(mesh.faces.size), ends), (count, count))
    edges = one_way + one_way.T
    return edges.multiply(1 / (edges @ np.ones((count, 1)))).tocsr()

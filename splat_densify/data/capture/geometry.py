"""Cleaning a model's points, and noticing geometry that trains badly."""

from collections.abc import Sequence

import numpy as np

from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.limits import MAX_COORDINATE
from splat_densify.data.capture.model import Shot
from splat_densify.data.capture.optics import absurdity
from splat_densify.data.wording import counted, some_of

FEWEST_POINTS = 100  # training fills a smaller cloud up, with random points if matching finds none

_OUTLIER_DISTANCE = 100  # times the median distance from the scene's middle
_LEAST_BASELINE = 0.01  # of the distance to the scene
_FAR_ORIGIN = 1000  # times the scene's size; float32 then resolves no more than 1e-4 of the scene
_SAMPLE = 2000  # points projected into each camera
_LARGE_SAMPLE = 100_000  # and into a few cameras
_COLMAP_AXES = "COLMAP's poses must be world-to-camera, with x right, y down and the view along +z."
_JSON_AXES = 'Each "transform_matrix" must be camera-to-world, with x right, y up and the view along -z.'


def clean_points(points: np.ndarray, colors: np.ndarray, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Drop non-finite and repeated points. The rest are sorted, so that the file's order has no effect."""
    finite = (np.abs(points) < MAX_COORDINATE).all(axis=1)
    if not finite.all():
        notes.append(f"Dropped {counted(int((~finite).sum()), 'point')} without finite coordinates.")
        points, colors = points[finite], colors[finite]
    order = np.lexsort((*colors.T, *points.T[::-1]))
    points, colors = points[order], colors[order]
    first = np.ones(len(points), bool)
    first[1:] = (points[1:] != points[:-1]).any(axis=1)
    if not first.all():
        notes.append(f"Merged {counted(int((~first).sum()), 'duplicate point')}.")
    return points[first], colors[first]


def layout_notes(centers: np.ndarray, points: np.ndarray) -> list[str]:
    """Notes on the camera positions [C, 3] and the cleaned points [P, 3]."""
    notes = []
    middle = np.median(centers, axis=0)
    baseline = depth = float(np.linalg.norm(centers - middle, axis=1).max())
    if len(points) == 0:
        notes.append("The model has no points, so training finds its own from depth maps or the photos.")
    else:
        if len(points) < FEWEST_POINTS:
            notes.append(
                f"The model has only {counted(len(points), 'point')}, so training adds more by matching "
                "the photos."
            )
        distances = np.linalg.norm(points - middle, axis=1)
        depth = float(np.median(distances))
        if far := int((distances > _OUTLIER_DISTANCE * max(depth, baseline)).sum()):
            notes.append(
                f"Far outliers: {counted(far, 'point')} at over {_OUTLIER_DISTANCE} times the scene's size."
            )
    if baseline <= _LEAST_BASELINE * depth:
        notes.append(
            "The cameras barely move, so depth is poorly known and other viewpoints will look wrong."
        )
    offset = float(np.linalg.norm(middle))
    if offset > _FAR_ORIGIN * max(depth, baseline) > 0:
        notes.append("The scene lies far from the origin, as georeferenced ones do.")
    return notes


def view_notes(
    names: Sequence[str],
    poses: Sequence[np.ndarray],
    lenses: Sequence[Lens],
    points: np.ndarray,
    is_json: bool = False,
) -> list[str]:
    """Notes on cameras whose intrinsics or poses are probably in another convention than their file's."""
    notes = []
    if odd := [name for name, lens in zip(names, lenses, strict=True) if _has_odd_intrinsics(lens)]:
        notes.append(
            f"The focal length or principal point looks wrong for {some_of(odd)}. Both must be in pixels, "
            "from the top left corner."
        )
    elif absurd := {
        name: fault for name, lens in zip(names, lenses, strict=True) if (fault := absurdity(lens))
    }:
        notes.append(
            f"The poses are probably wrong: the lens of {some_of(list(absurd))} "
            f"{next(iter(absurd.values()))}, which no real one does. `prepare` finds them anew."
        )
    if len(points) >= 100:
        sample = points[:: 1 + len(points) // _SAMPLE]
        views = zip(names, poses, lenses, strict=True)
        blind = [name for name, pose, lens in views if not _sees_any(sample, pose, lens)]
        if len(blind) > len(names) / 4:
            notes.append(
                f"Hardly any point is in view of {some_of(blind)}. {_JSON_AXES if is_json else _COLMAP_AXES} "
                "The points must be in the same frame."
            )
    return notes


def places_in_view(points: np.ndarray, shot: Shot, lens: Lens) -> np.ndarray:
    """[N, 2]: where a photo shows those of the points that it has in view, in shares of its two sides."""
    pose = shot.world_to_camera
    x, y, z = pose[:3, :3] @ points[:: 1 + len(points) // _LARGE_SAMPLE].T + pose[:3, 3:]
    if lens.is_panorama:
        return 0.5 + np.column_stack([np.arctan2(x, z) / 2, np.arctan2(y, np.hypot(x, z))]) / np.pi
    with np.errstate(all="ignore"):
        places = np.column_stack(lens.project(x / z, y / z)) / (lens.width, lens.height)
    return places[(z > 0) & ((places >= 0) & (places < 1)).all(axis=1)]


def _has_odd_intrinsics(lens: Lens) -> bool:
    cx, cy = lens.principal_point
    return not (0 < cx < lens.width and 0 < cy < lens.height and min(lens.focal) > lens.width / 50)


def _sees_any(points: np.ndarray, pose: np.ndarray, lens: Lens) -> bool:
    """Judged generously: within a whole width and height of the axis."""
    x, y, z = pose[:3, :3] @ points.T + pose[:3, 3:]
    return bool(
        ((abs(x) * lens.focal[0] < z * lens.width) & (abs(y) * lens.focal[1] < z * lens.height)).any()
    )

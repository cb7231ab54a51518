"""Start points from a PLY file, which some tools write beside a model that has few or none."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from splat_densify.color import SH_C0
from splat_densify.data.capture.geometry import FEWEST_POINTS
from splat_densify.data.capture.limits import MAX_POINTS, check_limit
from splat_densify.data.capture.model import FoundModel
from splat_densify.data.wording import counted, printable
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

# As MASt3R, VGGT, nerfstudio and Brush name it, in order of preference.
_NAMES = ("points3d.ply", "points.ply", "sparse_pc.ply", "init.ply")
_CHANNELS = ("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue")
_HARMONICS = ("f_dc_0", "f_dc_1", "f_dc_2")
_HEADER_BYTES = 65536


def read_cloud(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The vertices of a PLY as float64 [P, 3], and their colours as uint8 [P, 3]; grey if it has none."""
    from splat_densify.data.splats.ply.parsing import parse_ply  # plyfile, which most datasets do without

    refuse_lfs_pointer(path)
    count = _stated_count(path)
    if count is None:
        raise InputError(f"{printable(path)} is not a PLY file with vertices. Export the cloud again.")
    check_limit(path, count, MAX_POINTS, "points")
    vertices = parse_ply(path)["vertex"].data
    points = _columns(vertices, ("x", "y", "z"))
    if points is None:
        raise InputError(f"{printable(path)} has no x, y and z. Export the cloud again.")
    return points.astype(np.float64), np.nan_to_num(_levels(vertices)).clip(0, 255).round().astype(np.uint8)


def with_cloud(found: FoundModel, root: Path) -> FoundModel:
    """Let a PLY beside the model stand in for too few points, and name larger clouds that stay unused."""
    notes, held = list(found.notes), len(found.model.points)
    files = {path.resolve(): path for folder in (root, found.folder) for path in _ply_files(folder)}
    larger = {path: count for path in files.values() if (count := _stated_count(path) or 0) > held}
    usable = [path for path in larger if path.parent == found.folder and path.name.lower() in _NAMES]
    for path in files.values():
        try:
            refuse_lfs_pointer(path)
        except InputError as error:
            if held < FEWEST_POINTS:  # otherwise no cloud is missed
                notes.append(f"A cloud beside the model is not used: {error}")
    if usable and held < FEWEST_POINTS:
        path = min(usable, key=lambda path: _NAMES.index(path.name.lower()))
        del larger[path]
        try:
            found = replace(found, cloud=read_cloud(path))
        except InputError as error:
            notes.append(f"A cloud beside the model is not used: {error}")
        else:
            notes = [note for note in notes if "has no points3D" not in note]
            notes.append(f"The model has {counted(held, 'point')}, so those of {printable(path)} are used.")
            held = len(found.points[0])
    for path, count in larger.items():
        if count > held:
            notes.append(
                f"Not used: {printable(path)}, with {counted(count, 'point')}. {_advice(found, path)}"
            )
    return replace(found, notes=tuple(notes))


def _advice(found: FoundModel, cloud: Path) -> str:
    if found.file:
        return f'If it is in the cameras\' frame, give it as "ply_file_path" in {found.file.name}.'
    target = found.folder / "points3D.ply"
    steps = [] if cloud == target else [f"copy it to {printable(target)}"]
    if len(found.model.points) >= FEWEST_POINTS:
        steps.append("move the model's own points3D file away")
    return f"If it is in the cameras' frame, {' and '.join(steps)} to start from it."


def _ply_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.[pP][lL][yY]") if path.is_file())


def _stated_count(path: Path) -> int | None:
    try:
        with path.open("rb") as file:
            stated = re.search(rb"[\r\n]\s*element\s+vertex\s+(\d{1,18})\s", file.read(_HEADER_BYTES))
    except OSError:
        return None
    return int(stated[1]) if stated else None


def _columns(vertices: np.ndarray, names: tuple[str, ...]) -> np.ndarray | None:
    if all(name in (vertices.dtype.names or ()) and vertices.dtype[name].kind in "uif" for name in names):
        return np.column_stack([vertices[name] for name in names])
    return None


def _levels(vertices: np.ndarray) -> np.ndarray:
    """Colours from 0 to 255. Files hold them so, or from 0 to 1, or in 16 bits, or as a splat's harmonics."""
    for names in _CHANNELS:
        if (colors := _columns(vertices, names)) is not None:
            brightest = np.nan_to_num(colors, posinf=0).max(initial=0)
            if colors.dtype.kind == "f":
                return colors * (255 if brightest < 2 else 1)
            return colors / (257 if brightest > 255 else 1)
    harmonics = _columns(vertices, _HARMONICS)
    return np.full((len(vertices), 3), 128) if harmonics is None else 255 * (0.5 + SH_C0 * harmonics)

"""Carrying a scanner's depth maps into the new dataset, and putting the model in metres by them."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from splat_densify.data.capture.depth_maps import depth_folder, match_maps, write_map
from splat_densify.data.capture.footage import Footage
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.prepare.panoramas import WHOLE
from splat_densify.data.prepare.stills import Still
from splat_densify.data.wording import counted, one_per_line, printable
from splat_densify.errors import InputError

_FEWEST_POINTS = 30
_MOST_SPREAD = 0.1  # the median distance of log(measured / found) from its median
_OTHER_SHAPE = 0.05  # in log aspect ratio
_DEEPEST_PNG = 65.5  # metres


def find_depth(footage: Footage) -> Path | None:
    """The folder of maps in or beside that of the photos, or beside the video."""
    if not footage.photos:
        return depth_folder(footage.videos[0].parent) if len(footage.videos) == 1 else None
    folder = Path(os.path.commonpath([path.parent for path in footage.photos]))
    return depth_folder(folder, folder / "..")


def is_depth_file(path: Path, folder: Path) -> bool:
    """Whether it is among the maps in `folder`, or their confidences."""
    parent = folder.parent.resolve()
    inner = path.resolve().relative_to(parent).parts[:-1] if parent in path.resolve().parents else ()
    return bool(inner) and (inner[0] == folder.name or inner[0].lower().startswith("conf"))


def carry_depth(folder: Path, stills: Sequence[Still], model: Any, out: Path, notes: list[str]) -> None:
    """Write the maps of the placed photos into `out`, and scale the model, if they agree with its points.

    A map may lie as the sensor does while its photo has been turned upright. The points tell which way.
    """
    images = {image.name: image for image in model.images.values()}
    flat = [still for still in stills if still.projection != WHOLE]
    top = os.path.commonpath([PurePosixPath(still.name).parent for still in flat]) if flat else ""
    maps = match_maps(folder, inner := [os.path.relpath(still.name, top or ".") for still in flat])
    own = {s: maps[name] for s, name in zip(flat, inner, strict=True) if name in maps and s.name in images}
    ratios: dict[Hashable, list[list[np.ndarray]]] = defaultdict(lambda: [[], [], [], []])
    problems = []
    for still in list(own):
        try:
            depth = own[still].read()
        except InputError as error:
            problems.append(str(error))
            del own[still]
            continue
        for turn, found in enumerate(_log_ratios(model, images[still.name], depth)):
            ratios[still.camera][turn].append(found)
    if problems:
        notes.append(f"Left out {counted(len(problems), 'depth map')}:{one_per_line(problems)}")
    joined = {camera: [np.concatenate(each) for each in ways] for camera, ways in ratios.items()}
    turns = {camera: int(np.argmin([_spread(way) for way in ways])) for camera, ways in joined.items()}
    logs = np.concatenate([[], *(joined[camera][turn] for camera, turn in turns.items())])
    if (spread := _spread(logs)) > _MOST_SPREAD:
        cause = (
            "none has the name or number of a placed photo"
            if not own
            else "they have another shape than the photos, or too few values"
            if spread == np.inf
            else f"they differ from the model by {np.expm1(spread):.0%} at any scale, as estimated ones do"
        )
        notes.append(f"Left out the depth maps in {printable(folder)}: {cause}.")
        return
    model.transform(load_pycolmap().Sim3d(scale=float(np.exp(np.median(logs)))))
    for still, source in own.items():
        depth, path = np.rot90(source.read(), turns[still.camera]), out / still.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if depth.max() < _DEEPEST_PNG:
            write_map(path.with_suffix(".png"), depth)
        else:
            np.save(path.with_suffix(".npy"), depth)
    notes.append(
        f"Copied {counted(len(own), 'depth map')}, and put the model in metres. Its points lie within "
        f"{np.expm1(spread):.1%} of them, as a median."
    )


def _log_ratios(model: Any, image: Any, depth: np.ndarray) -> list[np.ndarray]:
    """For each quarter turn of the map, log(measured / found) at the photo's points where it has a value."""
    seen, size = image.get_observation_points2D(), np.array([image.camera.width, image.camera.height])
    points = np.array([model.point3D(feature.point3D_id).xyz for feature in seen]).reshape(-1, 3)
    places = np.array([feature.xy for feature in seen]).reshape(-1, 2) / size
    found, ratios = (image.cam_from_world() * points)[:, 2], []
    for turned in (np.rot90(depth, turn) for turn in range(4)):
        shape = np.array(turned.shape[::-1])
        column, row = np.clip(places * shape, 0, shape - 1).astype(int).T
        known = (turned[row, column] > 0) & (found > 0) & (np.ptp(np.log(shape / size)) < _OTHER_SHAPE)
        ratios.append(np.log(turned[row, column][known] / found[known]))
    return ratios


def _spread(logs: np.ndarray) -> float:
    return float(np.median(np.abs(logs - np.median(logs)))) if len(logs) >= _FEWEST_POINTS else np.inf

"""A film's depth and normals as pictures of numbers, with a record of their unit and their cameras."""

import json
import math
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from splat_densify.data.dataset import Camera
from splat_densify.present.film_files import MAPS_RECORD, film_folder, film_size, frame_name, save_frame
from splat_densify.present.filming import Film
from splat_densify.present.path_files import camera_to_world

_FARTHEST = 2**16 - 1
_STRAYS = 0.001  # the share of a frame that may lie beyond the range, so that a speck does not set the step


def write_with_maps(
    out: Path, frames: Iterable[np.ndarray], film: Film, kinds: Collection[str], *, overwrite: bool
) -> tuple[int, float]:
    """Write a folder of `frames` with the maps of `film`. Returns its bytes, and the step of its depths."""
    with film_folder(out, overwrite) as folder:
        maps = _Maps(folder, kinds, film.shot.framing.distance)
        for index, (frame, surface) in enumerate(zip(frames, film.surfaces(), strict=True)):
            save_frame(folder, index, frame)
            maps.add(*surface)
        step = maps.finish(film.shot.cameras, film.splats.offset)
    return film_size(out), step


class _Maps:
    """Fills the folders `kinds` in `folder`. `distance` is the usual one from a camera to its subject."""

    def __init__(self, folder: Path, kinds: Collection[str], distance: float) -> None:
        self._folder, self._kinds = folder, kinds
        # A step of depth is a power of ten. It is never more than a hundredth of the distance.
        self._coarsest = math.floor(math.log10(distance / 100))
        self._finest = min(-3, self._coarsest)
        self._powers: list[int] = []  # of each frame's step, as it was first written
        for kind in kinds:
            (folder / kind).mkdir()

    def add(self, depth: np.ndarray, normals: np.ndarray) -> None:
        """[H, W] and [H, W, 3], with x right, y down and z forward. Both are 0 where there is no surface."""
        index, farthest = len(self._powers), np.quantile(depth, 1 - _STRAYS, method="higher")
        needed = max(float(farthest) / (_FARTHEST - 1), 1e-300)
        self._powers.append(min(max(math.ceil(math.log10(needed)), self._finest), self._coarsest))
        if "depth" in self._kinds:
            save_frame(self._folder / "depth", index, _counts(depth / 10.0 ** self._powers[-1]))
        if "normal" in self._kinds:
            colors = np.round(127.5 * (1 + normals * [1, -1, -1])) * normals.any(axis=2, keepdims=True)
            save_frame(self._folder / "normal", index, colors.astype(np.uint8))

    def finish(self, cameras: Sequence[Camera], offset: np.ndarray) -> float:
        """Bring all depths to one step, and return it. The record has the layout of a transforms.json."""
        power = max(self._powers)
        for index, own in enumerate(self._powers) if "depth" in self._kinds else ():
            if own < power:
                with Image.open(self._folder / "depth" / frame_name(index)) as image:
                    counts = np.asarray(image)
                coarser = np.where(counts == _FARTHEST, _FARTHEST, counts / 10.0 ** (power - own))
                save_frame(self._folder / "depth", index, _counts(coarser))
        step = float(f"1e{power}")
        record = {"depth_unit_scale_factor": step, "frames": [*self._frames(cameras, offset)]}
        (self._folder / MAPS_RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
        return step

    def _frames(self, cameras: Sequence[Camera], offset: np.ndarray) -> Iterable[dict[str, object]]:
        for index, camera in enumerate(cameras):
            (fx, _, cx), (_, fy, cy), _ = camera.K.tolist()
            yield {
                "file_path": frame_name(index),
                **{f"{kind}_file_path": f"{kind}/{frame_name(index)}" for kind in self._kinds},
                **{"w": camera.width, "h": camera.height, "fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy},
                "transform_matrix": camera_to_world(camera, offset).tolist(),
            }


def _counts(steps: np.ndarray) -> np.ndarray:
    """uint16, in which only what is unknown is 0."""
    return np.round(steps).clip(steps > 0, _FARTHEST).astype(np.uint16)

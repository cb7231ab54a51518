"""A capture's cameras and sparse points in memory, whichever file format they came from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.limits import MAX_COORDINATE
from splat_densify.errors import InputError


@dataclass(frozen=True)
class Shot:
    """A photo's name, its lens and its world-to-camera pose, with x right, y down and z forward."""

    name: str
    lens_id: int
    quaternion: tuple[float, ...]  # w, x, y, z, of any length
    translation: tuple[float, ...]

    @classmethod
    def at(cls, name: str, lens_id: int, world_to_camera: np.ndarray) -> "Shot":
        """The shot with a rigid [4, 4] or [3, 4] pose."""
        from scipy.spatial.transform import Rotation  # slow to load, and reading COLMAP's files needs none

        pose = np.asarray(world_to_camera, np.float64)
        x, y, z, w = Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()
        return cls(name, lens_id, (w, x, y, z), tuple(pose[:3, 3].tolist()))

    @property
    def is_solved(self) -> bool:
        """Whether it has a usable pose. A solver or a tracker that has lost its way leaves others."""
        return (
            1e-9 < math.hypot(*self.quaternion) < math.inf and math.hypot(*self.translation) < MAX_COORDINATE
        )

    @property
    def world_to_camera(self) -> np.ndarray:
        """The pose as a float64 [4, 4] matrix."""
        length = math.hypot(*self.quaternion)
        w, x, y, z = (value / length for value in self.quaternion)
        tx, ty, tz = self.translation
        return np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y), tx],
                [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x), ty],
                [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y), tz],
                [0, 0, 0, 1],
            ]
        )


@dataclass(frozen=True, eq=False)
class Model:
    """Lenses by id, shots and points. Keypoints and tracks are not kept: training has no use for them."""

    lenses: dict[int, Lens]
    shots: tuple[Shot, ...]
    points: np.ndarray  # float64 [P, 3]
    colors: np.ndarray  # uint8 [P, 3]

    def unsolved(self) -> list[Shot]:
        """The shots whose pose or lens has no usable numbers."""
        return [shot for shot in self.shots if not (shot.is_solved and self.lenses[shot.lens_id].is_solved)]


@dataclass(frozen=True)
class Layout:
    """Where a model's photos are, and what else its files say about them. Photos go by their shots' names."""

    root: Path
    photos: Path
    masks: Mapping[str, Path] = field(default_factory=dict)
    held_out: frozenset[str] | None = None
    depth_files: Mapping[str, Path] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class FoundModel:
    """A model, where it lies, and what the user should know about how it was chosen and read."""

    folder: Path
    model: Model
    notes: tuple[str, ...]
    file: Path | None = None  # a transforms.json; None for COLMAP's files
    layout: Layout | None = None  # None: the photos have yet to be looked for
    cloud: tuple[np.ndarray, np.ndarray] | None = None  # points and colours that replace the model's few

    @property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The points to start from, and their colours."""
        return self.cloud or (self.model.points, self.model.colors)


def check_shots(model: Model, cameras_file: Path, images_file: Path) -> None:
    """Refuse a model that is malformed, or of which half is unsolved. Unused lenses do not matter."""
    names: set[str] = set()
    for shot in model.shots:
        if shot.name in names:
            raise InputError(f"{images_file} lists {shot.name!r} twice. Remove one of the entries.")
        names.add(shot.name)
        if shot.is_solved and shot.lens_id not in model.lenses:
            raise InputError(
                f"{images_file}: {shot.name!r} uses camera {shot.lens_id}, which {cameras_file.name} lacks. "
                "Use files of the same model."
            )
    for lens_id in sorted({shot.lens_id for shot in model.shots if shot.is_solved}):
        if fault := model.lenses[lens_id].fault():
            raise InputError(f"{cameras_file}: camera {lens_id} {fault}")
    if (unsolved := model.unsolved()) and 2 * len(unsolved) >= len(model.shots):
        shot = unsolved[0]
        cause = (
            f"{cameras_file}: camera {shot.lens_id} needs finite parameters and a positive focal length, "
            f"but has {model.lenses[shot.lens_id].params}."
            if shot.is_solved
            else f"{images_file}: {shot.name!r} has no usable pose: quaternion {shot.quaternion}, "
            f"translation {shot.translation}."
        )
        raise InputError(
            f"{cause} That leaves {len(model.shots) - len(unsolved):,} of {len(model.shots):,} photos, which "
            "is too few. Correct the model, or find the poses again."
        )

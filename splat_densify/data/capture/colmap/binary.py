"""COLMAP's binary model files. Each is a little-endian count followed by that many records."""

import mmap
import struct
from array import array
from pathlib import Path
from typing import Any

import numpy as np

from splat_densify.data.capture.lenses import LENS_MODELS, UNDISTORT_ADVICE, Lens
from splat_densify.data.capture.limits import MAX_PHOTOS, MAX_POINTS, check_limit
from splat_densify.data.capture.model import Model, Shot
from splat_densify.data.capture.names import decode_name
from splat_densify.errors import InputError
from splat_densify.files import atomic_write, refuse_lfs_pointer

_COUNT = struct.Struct("<Q")
_CAMERA = struct.Struct("<IiQQ")  # id, model, width, height; then the parameters
_IMAGE = struct.Struct("<I7dI")  # id, quaternion, translation, camera; then a name and counted keypoints
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("track", "<u8")])
_KEYPOINT_BYTES = 24
_TRACK_ENTRY_BYTES = 8
_LONGEST_NAME = 4096
_MODEL_NAMES = {model.id: name for name, model in LENS_MODELS.items()}


class _Cursor:
    """A position in a mapped file, so that the gigabytes of keypoints in a large model are never read."""

    def __init__(self, path: Path) -> None:
        refuse_lfs_pointer(path)
        self.path, self.at = path, 0
        with path.open("rb") as file:
            empty = path.stat().st_size == 0
            self.data = b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.path} is damaged: {cause}. Copy it or export the model again.")

    def skip(self, size: int) -> None:
        if self.at + size > len(self.data):
            raise self.damaged(f"it ends too soon, after {len(self.data):,} bytes")
        self.at += size

    def take(self, record: struct.Struct) -> tuple[Any, ...]:
        self.skip(record.size)
        return record.unpack_from(self.data, self.at - record.size)

    def count(self, things: str, least_bytes: int, limit: int) -> int:
        (count,) = self.take(_COUNT)
        if count * least_bytes > len(self.data) - self.at:
            raise self.damaged(
                f"it claims {count:,} {things}, more than its {len(self.data):,} bytes can hold"
            )
        check_limit(self.path, count, limit, things)
        return count

    def name(self) -> str:
        start, end = self.at, self.data.find(b"\0", self.at, self.at + _LONGEST_NAME)
        if end <= start:
            raise self.damaged(f"there is no photo name at byte {start:,}")
        self.at = end + 1
        return decode_name(self.data[start:end])

    def finish(self) -> None:
        if self.at != len(self.data):
            raise self.damaged(f"{len(self.data) - self.at:,} bytes follow the last record that it announces")


def read_lenses(path: Path) -> dict[int, Lens]:
    """Read cameras.bin."""
    cursor, lenses = _Cursor(path), {}
    for _ in range(cursor.count("cameras", _CAMERA.size, MAX_PHOTOS)):
        lens_id, model_id, width, height = cursor.take(_CAMERA)
        if model_id not in _MODEL_NAMES:
            raise InputError(
                f"{path}: camera {lens_id} has the unknown model number {model_id}, so the file is damaged "
                f"or from a newer COLMAP. {UNDISTORT_ADVICE}"
            )
        if lens_id in lenses:
            raise cursor.damaged(f"it defines camera {lens_id} twice")
        model = _MODEL_NAMES[model_id]
        params = cursor.take(struct.Struct(f"<{LENS_MODELS[model].n_params}d"))
        lenses[lens_id] = Lens(model, width, height, params)
    cursor.finish()
    return lenses


def read_shots(path: Path) -> tuple[Shot, ...]:
    """Read images.bin. With a rig too, it holds each photo's full pose."""
    cursor, shots = _Cursor(path), []
    for _ in range(cursor.count("photos", _IMAGE.size + 1 + _COUNT.size, MAX_PHOTOS)):
        _, *pose, lens_id = cursor.take(_IMAGE)
        shots.append(Shot(cursor.name(), lens_id, tuple(pose[:4]), tuple(pose[4:])))
        cursor.skip(cursor.take(_COUNT)[0] * _KEYPOINT_BYTES)
    cursor.finish()
    return tuple(shots)


def read_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read points3D.bin: walk the tracks to find where each record starts, then gather them at once."""
    cursor, starts = _Cursor(path), array("q")
    count = cursor.count("points", _POINT.itemsize, MAX_POINTS)
    data, at, size = cursor.data, cursor.at, _POINT.itemsize
    last_start, track_offset, unpack = len(data) - size, size - _COUNT.size, _COUNT.unpack_from
    for done in range(count):
        if at > last_start:
            raise cursor.damaged(f"it ends after {done:,} of {count:,} points")
        starts.append(at)
        at += size + unpack(data, at + track_offset)[0] * _TRACK_ENTRY_BYTES
    cursor.skip(at - cursor.at)
    cursor.finish()
    record_at_byte = np.ndarray(max(last_start + 1, 0), _POINT, data, strides=(1,))
    rows = np.asarray(starts)
    return record_at_byte["xyz"][rows], record_at_byte["rgb"][rows]


def write_model(folder: Path, model: Model) -> None:
    """Write cameras.bin, images.bin and points3D.bin, with no keypoints or tracks."""
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / "cameras.bin") as file:
        file.write(_COUNT.pack(len(model.lenses)))
        for lens_id, lens in model.lenses.items():
            file.write(_CAMERA.pack(lens_id, LENS_MODELS[lens.model].id, lens.width, lens.height))
            file.write(struct.pack(f"<{len(lens.params)}d", *lens.params))
    with atomic_write(folder / "images.bin") as file:
        file.write(_COUNT.pack(len(model.shots)))
        for shot_id, shot in enumerate(model.shots, 1):
            file.write(_IMAGE.pack(shot_id, *shot.quaternion, *shot.translation, shot.lens_id))
            file.write(shot.name.encode() + b"\0" + _COUNT.pack(0))
    records = np.zeros(len(model.points), _POINT)
    records["id"], records["xyz"], records["rgb"] = np.arange(1, len(records) + 1), model.points, model.colors
    with atomic_write(folder / "points3D.bin") as file:
        file.write(_COUNT.pack(len(records)) + records.tobytes())

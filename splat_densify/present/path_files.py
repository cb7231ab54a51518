"""Camera paths as files: nerfstudio's camera_path.json, and a transforms.json whose photos need not exist.

Both hold matrices from camera to world, with the camera's x to the right, y up and z backwards.
"""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from splat_densify.data.capture.transforms.frames import Frame
from splat_densify.data.dataset import Camera
from splat_densify.data.run_cameras import posed
from splat_densify.data.splats import Splats
from splat_densify.data.wording import explaining_os_errors, printable
from splat_densify.errors import InputError
from splat_densify.files import atomic_write, refuse_lfs_pointer
from splat_densify.present.camera_path import FRAMES_PER_SECOND, MOST_FRAMES
from splat_densify.present.cropping import Box
from splat_densify.present.framing import sample_positions
from splat_densify.train.config.background import Color
from splat_densify.train.frame import in_view

_log = logging.getLogger(__name__)
# What a camera_path.json calls the settings of a transforms.json.
_NERFSTUDIO = {
    "transform_matrix": "camera_to_world",
    "y_fov": "fov",
    "w": "render_width",
    "h": "render_height",
}
_IN_PIXELS = "fl_x", "fl_y", "cx", "cy"
_SLOWEST, _FASTEST = 0.01, 1000

Json = dict[str, Any]


@dataclass(frozen=True)
class Route:
    """What a path file holds."""

    cameras: Sequence[Camera]
    """One for each frame. As a dataset's, they include the offset of the Gaussians."""
    rate: float = FRAMES_PER_SECOND
    crop: Box | None = None
    background: Color | None = None
    """That of the crop."""


class _Pose(Frame):
    """A frame without a photo. Its faults are told in the words of its file."""

    def error(self, fault: str, kind: type[InputError] = InputError) -> InputError:
        for ours, theirs in _NERFSTUDIO.items() if "camera_path" in self.shared else ():
            fault = fault.replace(f'"{ours}"', f'"{theirs}"')
        return kind(printable(f"{self.file}, frame {self.number}: {fault}"))


def read_route(file: Path, splats: Splats, size: tuple[int, ...]) -> Route:
    """The path through `splats`. `size` is that of frames whose lens is given as an angle alone."""
    with explaining_os_errors(file):
        refuse_lfs_pointer(file)
        try:
            contents = json.loads(file.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file} is not valid JSON ({error}). Correct it, or save it again.") from None
    poses = _poses(file, contents)
    lenses = [pose.lens(partial(_unstated_size, pose, size)) for pose in poses]
    cameras = []
    for pose, lens in zip(poses, lenses, strict=True):
        if lens.is_panorama or "FISHEYE" in lens.model:
            raise pose.error("its camera is a fisheye or a panorama. Only a perspective one can be filmed.")
        (fx, fy), (cx, cy), matrix = lens.focal, lens.principal_point, pose.world_to_camera()
        center = -matrix[:, :3].T @ matrix[:, 3]
        # An offset lies far outside its scene, so a pose shows plainly whether it includes that.
        if np.linalg.norm(center) < np.linalg.norm(center - splats.offset):
            center = center + splats.offset
        K = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        cameras.append(Camera(str(pose.number), posed(matrix[:, :3], center), K, lens.width, lens.height))
    route = Route(cameras, _rate(file, contents, len(cameras)), *_crop(file, contents.get("crop")))
    _check_sight(file, route, splats)
    if not all(lens.is_pinhole for lens in lenses):
        _log.warning(f"The lenses of {file} have distortion. The frames are drawn without it.")
    return route


def write_route(file: Path, route: Route, offset: np.ndarray) -> None:
    """As a new camera_path.json, for cameras of one size with centred lenses. It leaves `offset` out."""
    width, height = route.cameras[0].width, route.cameras[0].height
    contents: Json = {
        "camera_type": "perspective",
        "render_width": width,
        "render_height": height,
        "fps": route.rate,
        "seconds": len(route.cameras) / route.rate,
        "camera_path": [
            {
                "camera_to_world": camera_to_world(camera, offset).ravel().tolist(),
                "fov": math.degrees(2 * math.atan(height / 2 / camera.K[1, 1])),
                "aspect": width / height,
            }
            for camera in route.cameras
        ],
    }
    if box := route.crop:
        contents["crop"] = {
            "crop_center": box.center.tolist(),
            "crop_scale": (box.high - box.low).tolist(),
            "crop_rot": Rotation.from_matrix(box.axes.T).as_euler("xyz").tolist(),
            "crop_bg_color": dict(zip("rgb", route.background or (0, 0, 0), strict=True)),
        }
    with atomic_write(file, overwrite=False) as stream:
        stream.write(json.dumps(contents).encode())


def camera_to_world(camera: Camera, offset: np.ndarray) -> np.ndarray:
    """[4, 4], as both kinds of file hold it."""
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([camera.world_to_camera[:3, :3].T * [1, -1, -1], camera.center - offset])
    return matrix


def _poses(file: Path, contents: Any) -> list[_Pose]:
    entries = contents.get("camera_path", contents.get("frames")) if isinstance(contents, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(
            f'{file} has no list of poses as "camera_path" or "frames". Give a camera_path.json from '
            "`view` or from nerfstudio, or a transforms.json."
        )
    if not 1 <= len(entries) <= MOST_FRAMES:
        raise InputError(f"{file} has {len(entries):,} poses, but a film has 1 to {MOST_FRAMES:,} frames.")
    if "camera_path" in contents:
        if (kind := str(contents.get("camera_type") or "perspective").lower()) != "perspective":
            raise InputError(f'{file}: "camera_type" is {kind!r:.40}. Only "perspective" can be filmed.')
        entries = [
            {ours: entry.get(theirs, contents.get(theirs)) for ours, theirs in _NERFSTUDIO.items()}
            | {"y_fov": entry.get("fov", contents.get("default_fov", ""))}
            for entry in entries
        ]
    return [_Pose(file, number, file, entry, contents) for number, entry in enumerate(entries)]


def _unstated_size(pose: _Pose, size: tuple[int, ...]) -> tuple[int, int]:
    if stated := [key for key in _IN_PIXELS if key in pose.own or key in pose.shared]:
        raise pose.error(f'"{stated[0]}" is in pixels, so it needs the size of the picture. Add "w" and "h".')
    return size[0], size[1]


def _rate(file: Path, contents: Json, count: int) -> float:
    fps, seconds = contents.get("fps"), contents.get("seconds")
    if fps is None and seconds is None:
        return FRAMES_PER_SECOND
    try:
        rate = count / float(seconds or 0) if fps is None else float(fps)
    except (TypeError, ValueError, ArithmeticError):
        rate = math.nan
    if not _SLOWEST <= rate <= _FASTEST:
        key = "seconds" if fps is None else "fps"
        raise InputError(f'{file}: "{key}" must give {_SLOWEST} to {_FASTEST:,} frames a second. Correct it.')
    return rate


def _crop(file: Path, crop: Any) -> tuple[Box | None, Color | None]:
    if crop is None:
        return None, None
    try:
        parts = crop["crop_center"], crop["crop_scale"], crop.get("crop_rot", (0, 0, 0))
        center, sides, angles = np.asarray_chkfinite(parts, float).reshape(3, 3)
        red, green, blue = bytes(round(crop["crop_bg_color"][channel]) for channel in "rgb")
    except (LookupError, TypeError, ValueError, OverflowError):
        raise InputError(
            f'{file}: "crop" needs three numbers each in "crop_center", "crop_scale" and "crop_rot", and '
            '"r", "g" and "b" up to 255 in "crop_bg_color". Correct or remove it.'
        ) from None
    axes = Rotation.from_euler("xyz", angles).as_matrix().T
    return Box(axes, axes @ center - sides / 2, axes @ center + sides / 2), (red, green, blue)


def _check_sight(file: Path, route: Route, splats: Splats) -> None:
    """A path in other coordinates would otherwise take its time to film nothing."""
    advice = "Its coordinates must be those of the splat file, which --level and --scale change."
    if route.crop and not (splats := splats.select(route.crop.holds(splats))):
        raise InputError(f'No Gaussian lies in the "crop" of {file}. {advice}')
    points = sample_positions(splats) + splats.offset
    if not any(in_view(c, (points - c.center) @ c.world_to_camera[:3, :3].T).any() for c in route.cameras):
        raise InputError(f"No camera of {file} sees a Gaussian. {advice}")

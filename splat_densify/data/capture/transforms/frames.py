"""The frames of one transforms file: each a photo, its pose and its lens.

A frame's matrix leads from camera to world, with the camera's x to the right, y up and z backwards. The
centre of the first pixel is at (0.5, 0.5), as in COLMAP. A frame's own settings override those of the file.
"""

import json
import math
import os
import unicodedata
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.limits import MAX_PHOTOS, check_limit
from splat_densify.data.capture.names import is_picture_name
from splat_densify.data.capture.pictures import Size
from splat_densify.data.wording import printable
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

_PERSPECTIVE = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
_FISHEYE = ("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE")
_LISTED_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2")  # the order of nerfstudio's "distortion_params"
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False}
_MOST_SKEW = 0.01  # in a rotation; enough for one printed with three decimals


class Unsolved(InputError):
    """A frame's pose or lens is not finite, as where a tracker has lost its way."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One entry of "frames"."""

    file: Path
    number: int
    photo: Path
    own: Mapping[str, Any]
    shared: Mapping[str, Any]

    def error(self, fault: str, kind: type[InputError] = InputError) -> InputError:
        return kind(printable(f"{self.file}, frame {self.number} ({self.photo.name}): {fault}"))

    def world_to_camera(self) -> np.ndarray:
        """In COLMAP's axes, [3, 4]. A scale, which Blender's cameras may carry, is taken out."""
        given = self.own.get("transform_matrix", self.own.get("transform_matrix_start"))
        try:
            matrix = np.array(given, np.float64).reshape(-1, 4)
        except (TypeError, ValueError, OverflowError):
            matrix = np.zeros((0, 4))
        if len(matrix) not in (3, 4) or not np.isfinite(matrix).all():
            fault = '"transform_matrix" must be 4 rows of 4 finite numbers. Correct or remove it.'
            raise self.error(fault, Unsolved if len(matrix) in (3, 4) else InputError)
        if len(matrix) == 4 and np.abs(matrix[3, :3]).max() > 1e-6:
            raise self.error('"transform_matrix" must end in the row 0 0 0 1. Is it transposed?')
        with np.errstate(all="ignore"):
            axes = matrix[:3, :3] * [1, -1, -1] / np.linalg.norm(matrix[:3, :3], axis=0)
            if not (np.abs(axes.T @ axes - np.eye(3)).max() < _MOST_SKEW and np.linalg.det(axes) > 0):
                raise self.error('"transform_matrix" mirrors or skews the camera. Export the poses again.')
        left, _, right = np.linalg.svd(axes)
        rotation = (left @ right).T
        return np.column_stack([rotation, -rotation @ matrix[:3, 3]])

    def lens(self, photo_size: Callable[[], Size]) -> Lens:
        """`photo_size` is asked only if the file states no size."""
        if self._get("w") is None or self._get("h") is None:
            width, height = photo_size()
        else:
            width, height = round(self._number("w")), round(self._number("h"))
        if self._is_panorama(width, height):
            lens = Lens.panorama(width, height)
        else:
            centre = self._number("cx", width / 2), self._number("cy", height / 2)
            model, terms = self._distortion()
            lens = Lens(model, width, height, (*self._focal(width, height), *centre, *terms))
        if fault := lens.fault():
            raise self.error(f"its camera {fault}")
        if not lens.is_solved:
            fault = f"its camera needs a positive focal length, but has {lens.params}. Correct it."
            raise self.error(fault, Unsolved)
        return lens

    def path(self, key: str) -> Path | None:
        """The file that a setting names, if it is there."""
        value = self._get(key)
        if value is not None and not is_path(value):
            raise self.error(f'"{key}" must be a path, not {value!r:.40}. Correct it.')
        return None if value is None else located(self.file, value)

    def _get(self, key: str) -> Any:
        return self.shared.get(key) if self.own.get(key) is None else self.own[key]

    def _number(self, key: str, default: float = 0.0) -> float:
        return default if self._get(key) is None else self._finite(key, self._get(key))

    def flag(self, key: str) -> bool:
        """A setting that is true or false. Scripts also write these as text, or as 1 and 0."""
        value = self._get(key)
        if (word := str(value or False).lower()) not in _TRUTH:
            raise self.error(f'"{key}" must be true or false, not {value!r:.40}. Correct it.')
        return _TRUTH[word]

    def _finite(self, key: str, value: Any) -> float:
        fault = f'"{key}" must be a finite number, not {value!r:.40}. Correct it.'
        try:
            number = None if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = None
        if number is None or not math.isfinite(number):
            raise self.error(fault, InputError if number is None else Unsolved)
        return number

    def _is_panorama(self, width: int, height: int) -> bool:
        if str(self._get("camera_model")).upper() != "EQUIRECTANGULAR":
            if self.flag("equirectangular"):
                raise self.error(
                    'Instant-NGP\'s "equirectangular" has rows of equal area, which are not supported. For a '
                    '360-degree camera\'s photos, write "latlong" in its place.'
                )
            return self.flag("latlong")
        # To nerfstudio, a focal length is the number of pixels in half a turn.
        whole = {"fl_x": width / 2, "fl_y": height, "cx": width / 2, "cy": height / 2}
        for key, expected in whole.items():
            if abs(self._number(key, expected) - expected) > 1:
                raise self.error(
                    f'"{key}" is {self._number(key):g}, but a whole panorama of {width}x{height} has '
                    f"{expected:g}. Part of a sphere is not supported; if the photo is whole, remove the key."
                )
        return True

    def _focal(self, width: int, height: int) -> tuple[float, float]:
        def along(axis: str, pixels: int, settings: Mapping[str, Any]) -> float | None:
            if settings.get(key := f"fl_{axis}") is not None:
                return self._finite(key, settings[key])
            for key, half_turn in (f"{axis}_fov", 180), (f"camera_angle_{axis}", math.pi):
                if settings.get(key) is not None:
                    if not 0 < (angle := self._finite(key, settings[key])) < half_turn:
                        raise self.error(f'"{key}" is {angle}, but must lie between 0 and {half_turn:.3g}.')
                    return pixels / 2 / math.tan(angle / half_turn * math.pi / 2)
            return None

        # A frame that gives one of "fl_x" and "fl_y" takes the other from the file, as in nerfstudio. If the
        # file's two are equal, it says that pixels are square, and the frame's serves for both.
        own = {key: value for key, value in self.own.items() if value is not None}
        if own.keys() & {"fl_x", "fl_y"} and self.shared.get("fl_x") != self.shared.get("fl_y"):
            for axis, pixels in ("x", width), ("y", height):
                if along(axis, pixels, own) is None:
                    own[f"fl_{axis}"] = self.shared.get(f"fl_{axis}")
        for settings in own, self.shared:
            x, y = along("x", width, settings), along("y", height, settings)
            if focals := [focal for focal in (x, y) if focal is not None]:
                return focals[0], focals[-1]
        raise self.error('there is no focal length. Give "fl_x" in pixels, or "camera_angle_x" in radians.')

    def _distortion(self) -> tuple[str, tuple[float, ...]]:
        """COLMAP's name for the lens, and its coefficients."""
        model = str(self._get("camera_model") or "OPENCV").upper()
        listed = self._get("distortion_params")
        if self.flag("orthographic"):  # Instant-NGP marks its own lenses with keys
            model = "orthographic"
        elif self._get("ftheta_p0") is not None:
            model = "f-theta"
        if model not in (*_PERSPECTIVE, *_FISHEYE, "FISHEYE624"):
            raise self.error(
                f"the camera model {model!r} is not supported. Export with OPENCV or OPENCV_FISHEYE."
            )
        expected = 12 if model == "FISHEYE624" else len(_LISTED_TERMS)
        if (listed is not None or expected == 12) and not (
            isinstance(listed, list) and len(listed) == expected
        ):
            raise self.error(f'"distortion_params" must list {expected} numbers for {model}. Correct it.')
        values = tuple(self._finite("distortion_params", value) for value in listed or ())
        if model == "FISHEYE624":
            return "RAD_TAN_THIN_PRISM_FISHEYE", values
        named = {term: self._number(term) for term in (*_LISTED_TERMS, "k5", "k6")}
        terms = ChainMap(dict(zip(_LISTED_TERMS, values, strict=False)), named)

        def listing(names: str) -> tuple[float, ...]:
            return tuple(terms[name] for name in names.split())

        if model in _FISHEYE or (self.flag("is_fisheye") and any(terms.values())):
            return "OPENCV_FISHEYE", listing("k1 k2 k3 k4")
        if any(listing("k4 k5 k6")) and model != "FULL_OPENCV":
            raise self.error(
                'tools disagree on what "k4" and above mean without a fisheye. If they are OpenCV\'s, set '
                '"camera_model" to "FULL_OPENCV" or "OPENCV_FISHEYE".'
            )
        if any(listing("k3 k4 k5 k6")):
            return "FULL_OPENCV", listing("k1 k2 p1 p2 k3 k4 k5 k6")
        return ("OPENCV", listing("k1 k2 p1 p2")) if any(terms.values()) else ("PINHOLE", ())


def read_frames(file: Path) -> list[Frame]:
    """Every frame of the file, which may have none."""
    refuse_lfs_pointer(file)
    try:
        contents = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON ({error}). Correct it, or export it again.") from None
    entries = contents.get("frames") if isinstance(contents, dict) else None
    if not isinstance(entries, list):
        raise InputError(f'{file} has no list of "frames". Give a transforms.json.')
    check_limit(file, len(entries), MAX_PHOTOS, "photos")
    frames = []
    for number, entry in enumerate(entries):
        if not (isinstance(entry, dict) and is_path(entry.get("file_path"))):
            raise InputError(f'{file}, frame {number}: there is no "file_path". Correct or remove it.')
        frames.append(Frame(file, number, photo_path(file, entry["file_path"]), entry, contents))
    return frames


def is_path(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip("./\\")) and "\0" not in value


def located(file: Path, path: str) -> Path:
    """A path as a transforms file means it: from the file's folder, with either kind of slash."""
    return Path(os.path.normpath(file.parent / unicodedata.normalize("NFC", path).replace("\\", "/")))


def photo_path(file: Path, path: str) -> Path:
    """Blender's scenes leave the extension out."""
    return located(file, path if is_picture_name(path) else f"{path}.png")

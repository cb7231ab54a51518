"""COLMAP's text model files, as COLMAP, other tools and editors write them."""

import codecs
import math
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.limits import MAX_PHOTOS, MAX_POINTS, check_limit
from splat_densify.data.capture.model import Shot
from splat_densify.data.capture.names import decode_name
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

_CAMERA_FORM = "CAMERA_ID MODEL WIDTH HEIGHT PARAMS..."
_IMAGE_FORM = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
_POINT_FORM = "POINT3D_ID X Y Z R G B ERROR TRACK..."

_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_DECIMAL_COMMA = re.compile(r"\s([-+]?\d+(?:,\d{3})*,\d+(?:\.\d+)?(?:[eE][-+]?\d+)?),?(?:\s|$)")
_WINDOWS_NAN = re.compile(r"[-+]?(nan\(\w*\)|1\.#(IND|INF|[QS]NAN)\d*(e[-+]\d+)?)", re.IGNORECASE)
_STATED_COUNT = re.compile(r"#\s*(?:Number of|NB) \w+\s*:\s*(\d{1,18})\b", re.IGNORECASE)


def _decoded_lines(path: Path) -> Iterator[str]:
    refuse_lfs_pointer(path)
    with path.open("rb") as raw:
        is_utf16 = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding, errors = ("utf-16", "replace") if is_utf16 else ("utf-8", "surrogateescape")
    with path.open(encoding=encoding, errors=errors) as file:
        for line in file:
            yield line.lstrip("\ufeff").strip().rstrip(", \t\x1a")


@contextmanager
def _records(path: Path, form: str) -> Iterator[Iterator[str]]:
    """Yield the lines that hold data, and turn a ValueError about one into a message that locates it."""
    number = 0

    def lines() -> Iterator[str]:
        nonlocal number
        for line in _decoded_lines(path):
            number += 1
            if line and line[0] != "#":
                yield line

    try:
        yield lines()
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{path}, line {number}: {error}. Expected {form}; correct the line or export the model again."
        ) from None


def _fields(line: str, least: int, most: int = -1) -> list[str]:
    """Split at spaces, tabs or commas into at most `most` fields, the last keeping the rest of the line."""
    if "," not in line:
        fields = line.split(None, most - 1 if most > 0 else -1)
    else:
        fields = _SEPARATOR.split(line, maxsplit=max(most - 1, 0))
        numbers = line[: len(line) - len(fields[-1])] if len(fields) == most else line
        if comma := _DECIMAL_COMMA.search(numbers):
            raise ValueError(f"{comma[1][:40]!r} has a comma inside a number; write numbers as 1234.5")
    if len(fields) < least:
        raise ValueError(f"{line[:60]!r} has {len(fields)} of at least {least} fields")
    return fields


def _number(field: str) -> float:
    try:
        return float(field)
    except ValueError:
        if _WINDOWS_NAN.fullmatch(field):
            return math.nan
        raise ValueError(f"{field[:40]!r} is not a number") from None


def _whole(field: str) -> int:
    if field.isdecimal():
        return int(field)
    if not _number(field).is_integer():
        raise ValueError(f"{field[:40]!r} is not a whole number")
    return int(float(field))


def _is_keypoint_line(line: str) -> bool:
    """Whether this is a row of X Y POINT3D_ID triples. Judging by content lets a file omit those rows."""
    fields = line.replace(",", " ").split()
    try:
        ends = [_number(field) for field in fields[:12] + fields[-3:]]
    except ValueError:
        return False
    if len(fields) % 3 and len(fields) > 10:
        raise ValueError("its keypoints do not come in threes, as if the file were cut short")
    return len(fields) % 3 == 0 and all(point_id.is_integer() for point_id in ends[2::3])


def stated_count(path: Path) -> int | None:
    """The number of records that the opening comments announce, if they do."""
    for line in _decoded_lines(path):
        if match := _STATED_COUNT.match(line):
            return int(match[1])
        if line and line[0] != "#":
            break
    return None


def read_lenses(path: Path) -> dict[int, Lens]:
    """Read cameras.txt."""
    lenses: dict[int, Lens] = {}
    with _records(path, _CAMERA_FORM) as lines:
        for line in lines:
            lens_id, model, width, height, *params = _fields(line, 5)
            lens = Lens(model.upper(), _whole(width), _whole(height), tuple(map(_number, params)))
            if lenses.setdefault(_whole(lens_id), lens) != lens:
                raise ValueError(f"camera {lens_id} was already defined otherwise")
            check_limit(path, len(lenses), MAX_PHOTOS, "cameras")
    return lenses


def read_shots(path: Path) -> tuple[Shot, ...]:
    """Read images.txt. A name runs to the end of its line, spaces and all."""
    shots: list[Shot] = []
    may_have_keypoints = False
    with _records(path, _IMAGE_FORM) as lines:
        for line in lines:
            if may_have_keypoints and _is_keypoint_line(line):
                may_have_keypoints = False
                continue
            shot_id, *pose, lens_id, name = _fields(line, 10, 10)
            _whole(shot_id)
            if len(name) > 2 and name[0] == name[-1] == '"':
                name = name[1:-1]
            name, numbers = decode_name(name.encode(errors="surrogateescape")), tuple(map(_number, pose))
            shots.append(Shot(name, _whole(lens_id), numbers[:4], numbers[4:]))
            check_limit(path, len(shots), MAX_PHOTOS, "photos")
            may_have_keypoints = True
    return tuple(shots)


def read_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read points3D.txt."""
    points, colors = array("d"), bytearray()
    with _records(path, _POINT_FORM) as lines:
        for count, line in enumerate(lines, 1):
            point_id, x, y, z, red, green, blue, *_ = _fields(line, 8, 9)
            _whole(point_id)
            color = _whole(red), _whole(green), _whole(blue)
            if min(color) < 0 or max(color) > 255:
                raise ValueError("its colour is outside 0 to 255")
            points.extend((_number(x), _number(y), _number(z)))
            colors.extend(color)
            check_limit(path, count, MAX_POINTS, "points")
    return np.asarray(points).reshape(-1, 3), np.asarray(colors, np.uint8).reshape(-1, 3)

"""What the comments in a file's header say about its Gaussians: a PLY's, a SOG's or an SPZ's."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.errors import InputError

_OFFSET = "splat-densify offset"
_BACKGROUND = "splat-densify background"
_LEVELLED = "splat-densify levelled"
_VIEWPOINT = "splat-densify viewpoint"
_PHOTO_SIZE = "splat-densify photo-size"
_HELD_OUT = "splat-densify held-out"
_WITHHELD = "splat-densify location-withheld"
_SCALED = "splat-densify scaled"
_PLACE = "splat-densify origin"
_ANTIALIASED = "SplatRenderMode: mip"
# Brush writes the first form, and Postshot the others.
_RENDER_MODE = re.compile(
    r"SplatRenderMode\s*:\s*(\w+)|(?:antialiased\s+|postshot\.anti_aliasing=)([01])", re.IGNORECASE
)


def comments_for(splats: Splats) -> list[str]:
    """The comments that record what `splats` have beside their Gaussians."""
    numbers = {
        _OFFSET: splats.offset.tolist(),
        _BACKGROUND: splats.background,
        _LEVELLED: splats.first_view,
        _VIEWPOINT: splats.viewpoint,
        _PHOTO_SIZE: splats.photo_size,
        _SCALED: (splats.scale,) if splats.scale != 1 else (),
        _PLACE: splats.place,
    }
    comments = [" ".join([key, *map(str, values)]) for key, values in numbers.items() if any(values)]
    texts = {_HELD_OUT: splats.split, _WITHHELD: splats.withheld}
    comments += [f"{key} {text}" for key, text in texts.items() if text]
    return [*comments, _ANTIALIASED] if splats.antialiased else comments


def with_comments(splats: Splats, path: Path, comments: Sequence[str]) -> Splats:
    """`splats` with what the comments of their file record."""
    comments = [" ".join(comment.split()) for comment in comments]
    return replace(
        splats,
        offset=_offset(path, comments),
        antialiased=splats.antialiased or _antialiased(comments),
        background=_background(path, comments),
        first_view=_view(path, comments, _LEVELLED, 7),
        viewpoint=_view(path, comments, _VIEWPOINT, 10),
        photo_size=_photo_size(path, comments),
        split=_text(comments, _HELD_OUT),
        withheld=_text(comments, _WITHHELD),
        scale=_scale(path, comments),
        place=_place(path, comments),
    )


def _text(comments: Sequence[str], key: str) -> str:
    """What follows `key`. It will be written into other headers, so all but printable ASCII is left out."""
    text = next((comment.removeprefix(key) for comment in comments if comment.startswith(key)), "")
    return re.sub("[^ -~]", "", text).strip()


def _antialiased(comments: Sequence[str]) -> bool:
    """Whether the last comment on the render mode says that the model was trained with anti-aliasing."""
    modes = [match[1] or match[2] for text in comments if (match := _RENDER_MODE.fullmatch(text))]
    return bool(modes) and modes[-1].lower() in ("mip", "1")


def _offset(path: Path, comments: Sequence[str]) -> np.ndarray:
    return np.array(_numbers(path, comments, _OFFSET, 3, "three numbers") or (0, 0, 0), float)


def _scale(path: Path, comments: Sequence[str]) -> float:
    needs = "a number above 0"
    if (scale := (_numbers(path, comments, _SCALED, 1, needs) or (1.0,))[0]) <= 0:
        raise _damaged(path, _SCALED, needs)
    return scale


def _place(path: Path, comments: Sequence[str]) -> tuple[float, ...]:
    count = 3 if len(_text(comments, _PLACE).split()) == 3 else 2
    return _numbers(path, comments, _PLACE, count, "a latitude, a longitude and perhaps an altitude")


def _background(path: Path, comments: Sequence[str]) -> tuple[int, int, int]:
    needs = "three whole numbers up to 255"
    red, green, blue = color = _numbers(path, comments, _BACKGROUND, 3, needs) or (0, 0, 0)
    if any(value not in range(256) for value in color):
        raise _damaged(path, _BACKGROUND, needs)
    return int(red), int(green), int(blue)


def _photo_size(path: Path, comments: Sequence[str]) -> tuple[int, ...]:
    needs = "a width and a height in pixels"
    size = _numbers(path, comments, _PHOTO_SIZE, 2, needs)
    if not all(1 <= side <= 1e6 for side in size):
        raise _damaged(path, _PHOTO_SIZE, needs)
    return tuple(map(int, size))


def _view(path: Path, comments: Sequence[str], key: str, count: int) -> tuple[float, ...]:
    needs = f"{count} numbers, with an eye, a target that is not straight above or below it, and an angle"
    if view := _numbers(path, comments, key, count, needs):
        up = np.array(view[7:] or (0, -1, 0))
        with np.errstate(all="ignore"):
            across = np.linalg.norm(np.cross(np.subtract(view[3:6], view[:3]), up))
        if not (1e-20 < across < 1e20 and 1e-3 < view[6] < math.pi and abs(math.hypot(*up) - 1) < 1e-3):
            raise _damaged(path, key, needs)
    return view


def _numbers(path: Path, comments: Sequence[str], key: str, count: int, needs: str) -> tuple[float, ...]:
    """Those after `key`, or none if no comment starts with it."""
    for comment in comments:
        if comment.startswith(key):
            try:
                numbers = np.asarray_chkfinite(comment.removeprefix(key).split(), float).reshape(count)
            except ValueError as error:
                raise _damaged(path, key, needs) from error
            return tuple(numbers.tolist())
    return ()


def _damaged(path: Path, key: str, needs: str) -> InputError:
    return InputError(f"{path} has a damaged comment {key!r}: it needs {needs}.")

"""What a PLY header's comments say about its Gaussians."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.errors import InputError

_OFFSET = "splat-densify offset"
_BACKGROUND = "splat-densify background"
_ANTIALIASED = "SplatRenderMode: mip"
# Brush writes the first form, and Postshot the second.
_RENDER_MODE = re.compile(r"SplatRenderMode\s*:\s*(\w+)|antialiased\s+([01])", re.IGNORECASE)


def comments_for(splats: Splats) -> list[str]:
    """The comments that record an offset, a background and the anti-aliased mode, where they apply."""
    comments = [" ".join([_OFFSET, *map(repr, splats.offset.tolist())])] if splats.offset.any() else []
    if any(splats.background):
        comments.append(" ".join([_BACKGROUND, *map(str, splats.background)]))
    return [*comments, _ANTIALIASED] if splats.antialiased else comments


def read_antialiased(comments: Sequence[str]) -> bool:
    """Whether the last comment on the render mode says that the model was trained with anti-aliasing."""
    modes = [match[1] or match[2] for text in comments if (match := _RENDER_MODE.fullmatch(text.strip()))]
    return bool(modes) and modes[-1].lower() in ("mip", "1")


def read_offset(path: Path, comments: Sequence[str]) -> np.ndarray:
    """The offset that `comments_for` recorded, or zeros."""
    for comment in comments:
        if comment.startswith(_OFFSET):
            try:
                return np.asarray_chkfinite(comment.removeprefix(_OFFSET).split(), float).reshape(3)
            except ValueError as error:
                raise InputError(
                    f"{path} has a damaged comment {comment!r}: it needs three numbers."
                ) from error
    return np.zeros(3)


def read_background(path: Path, comments: Sequence[str]) -> tuple[int, int, int]:
    """The background that `comments_for` recorded, or black."""
    for comment in comments:
        if comment.startswith(_BACKGROUND):
            match = re.fullmatch(r"\s+([0-9]{1,3})" * 3, comment.removeprefix(_BACKGROUND).rstrip())
            if match is None or max(map(int, match.groups())) > 255:
                raise InputError(
                    f"{path} has a damaged comment {comment!r}: it needs three whole numbers up to 255."
                )
            return int(match[1]), int(match[2]), int(match[3])
    return 0, 0, 0

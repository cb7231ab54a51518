"""What a PLY header's comments say about its Gaussians."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.errors import InputError

_OFFSET = "splat-densify offset"
_ANTIALIASED = "SplatRenderMode: mip"
# Brush writes the first form, and Postshot the second.
_RENDER_MODE = re.compile(r"SplatRenderMode\s*:\s*(\w+)|antialiased\s+([01])", re.IGNORECASE)


def comments_for(splats: Splats) -> list[str]:
    """The comments that record a georeferenced scene's offset and the anti-aliased mode, where they apply."""
    offset = [" ".join([_OFFSET, *map(repr, splats.offset.tolist())])] if splats.offset.any() else []
    return [*offset, _ANTIALIASED] if splats.antialiased else offset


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

"""What a PLY header's comments say about its Gaussians."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.errors import InputError

_OFFSET = "splat-densify offset"


def offset_comments(splats: Splats) -> list[str]:
    """The header comment that records a georeferenced scene's offset, if it has one."""
    return [" ".join([_OFFSET, *map(repr, splats.offset.tolist())])] if splats.offset.any() else []


def read_offset(path: Path, comments: Sequence[str]) -> np.ndarray:
    for comment in comments:
        if comment.startswith(_OFFSET):
            try:
                return np.asarray_chkfinite(comment.removeprefix(_OFFSET).split(), float).reshape(3)
            except ValueError as error:
                raise InputError(
                    f"{path} has a damaged comment {comment!r}: it needs three numbers."
                ) from error
    return np.zeros(3)

"""Reading SOG of versions 2 and 3. Version 3 has other rotations and opacities, and longer labels."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from splat_densify.data.splats.arrays import Splats, block_slices
from splat_densify.data.splats.comments import with_comments
from splat_densify.data.splats.packing import MAX_LOG_SCALE, from_smallest_three, logits_of, most_gaussians_in
from splat_densify.data.splats.sog.bundle import DAMAGED, META, Bundle, open_bundle
from splat_densify.data.splats.sog.palette import LARGEST_PALETTE
from splat_densify.data.splats.sog.positions import from_codes
from splat_densify.errors import InputError

PALETTE_ROW = 64  # entries
FIRST_MODE = 252  # a rotation's alpha is this plus the index of the component that was left out

_log = logging.getLogger(__name__)

_OPAQUE = 204  # in version 3, whose alpha is the root of the opacity
_PICTURES = ("means", 0), ("means", 1), ("quats", 0), ("scales", 0), ("sh0", 0)


def read_sog(path: Path) -> Splats:
    """`path` is a bundle, or the meta.json of a SOG whose pictures lie beside it."""
    with open_bundle(path) as bundle:
        meta = _Meta(bundle)
        low, high, rotations, scales, colors = (meta.pixels(*place) for place in _PICTURES)
        palette, labels = _palette(meta, bundle)
    ends = meta.numbers("means", "mins", 3), meta.numbers("means", "maxs", 3)
    # A flat Gaussian's scale is minus infinity, which JSON writes as null.
    scale_book = np.nan_to_num(meta.codebook("scales", scales), nan=-MAX_LOG_SCALE)
    color_book = meta.codebook("sh0", colors)
    if meta.version == 2 and (rotations[:, 3] < FIRST_MODE).any():
        raise InputError(f"{path} has rotations of an unknown kind. {DAMAGED}")
    if meta.version == 3 and (excess := int((colors[:, 3] > _OPAQUE).sum())):
        _log.warning(f"{path} has {excess:,} Gaussians with an opacity above 1. They are read as 1.")

    def decode(rows: slice) -> Splats:
        alphas = colors[rows, 3]
        return Splats(
            means=from_codes(low[rows, :3] + 256.0 * high[rows, :3], *ends),
            quats=_quats(rotations[rows], meta.version),
            log_scales=scale_book[scales[rows, :3]],
            opacity_logits=logits_of(alphas / 255 if meta.version == 2 else (alphas / _OPAQUE) ** 2),
            sh0=color_book[colors[rows, None, :3]],
            shN=palette[labels[rows]],
            antialiased=meta.antialiased,
        )

    with np.errstate(all="ignore"):  # What overflows is undrawable, which callers count.
        splats = Splats.joined(meta.count, map(decode, block_slices(meta.count)))
    return with_comments(splats, path, meta.comments)


class _Meta:
    """The entries of meta.json, each checked as it is asked for."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._path, self._values = bundle, bundle.path, bundle.meta()
        if not self.has("means"):
            kind = "the index of a streamed SOG. Give one of its parts" if self.has("lodLevels") else "no SOG"
            raise InputError(f"{self._path} is {kind}.")
        self.version = self._values.get("version", 1)
        if self.version not in (2, 3):
            raise InputError(
                f"{self._path} is a SOG of version {self.version!r:.20}. Versions 2 and 3 can be read, and "
                "`npx @playcanvas/splat-transform` converts others."
            )
        if self._values.get("model") == "2dgs":
            raise InputError(f"{self._path} holds 2D Gaussians. Only 3D Gaussians can be read.")
        self.antialiased = self._values.get("model") == "antialiased" or self._values.get("antialias") is True
        comments = self._values.get("comments")
        self.comments = (
            [text for text in comments if isinstance(text, str)] if isinstance(comments, list) else []
        )
        self.count: int = self._entry(int, "count")
        size = bundle.size(self.file(*place) for place in _PICTURES)
        if not 0 <= self.count <= most_gaussians_in(size):
            raise InputError(
                f"{self._path} claims {self.count:,} Gaussians in only {size:,} bytes. {DAMAGED}"
            )

    def has(self, key: str) -> bool:
        return isinstance(self._values, dict) and bool(self._values.get(key))

    def file(self, key: str, index: int) -> str:
        return self._entry(str, key, "files", index)

    def pixels(self, key: str, index: int) -> np.ndarray:
        """uint8 [count, 4], from a picture with a pixel for each Gaussian."""
        return self._bundle.picture(self.file(key, index), self.count, self.count).reshape(-1, 4)[
            : self.count
        ]

    def numbers(self, key: str, name: str, count: int = -1) -> np.ndarray:
        values = self._entry(list, key, name)
        try:
            return np.array(values, float).reshape(len(values)).reshape(count)
        except (TypeError, ValueError, OverflowError):
            raise self._lacks(key, name) from None

    def codebook(self, key: str, pixels: np.ndarray) -> np.ndarray:
        """It has a value for each index in the red, green and blue of `pixels`."""
        values = self.numbers(key, "codebook")
        if pixels[..., :3].max(initial=0) >= len(values):
            raise self._lacks(key, "codebook")
        return values

    def _entry(self, kind: type, *keys: str | int) -> Any:
        value = self._values
        for key in keys:
            if isinstance(key, str):
                value = value.get(key) if isinstance(value, dict) else None
            else:
                value = value[key] if isinstance(value, list) and key < len(value) else None
        if isinstance(value, float) and value.is_integer():  # JSON has only one kind of number.
            value = int(value)
        if type(value) is not kind:
            raise self._lacks(*keys)
        return value

    def _lacks(self, *keys: str | int) -> InputError:
        return InputError(f"{self._path} has no valid {'.'.join(map(str, keys))} in its {META}. {DAMAGED}")


def _palette(meta: _Meta, bundle: Bundle) -> tuple[np.ndarray, np.ndarray]:
    """The entries [P, K, 3] and each Gaussian's label. The picture gives P and K, which early files omit."""
    if not meta.has("shN"):
        return np.zeros((1, 0, 3)), np.zeros(meta.count, int)
    # Writers make no more entries than there are Gaussians, but one that crops a scene may keep them all.
    pixels = bundle.picture(meta.file("shN", 0), 1, 12 * max(meta.count, LARGEST_PALETTE))
    higher, rest = divmod(pixels.shape[1], PALETTE_ROW)
    if rest or math.isqrt(higher + 1) ** 2 != higher + 1 or higher > 24:
        raise InputError(f"{bundle.path} has a palette whose width fits no SH degree. {DAMAGED}")
    digits = 2 if meta.version == 2 else 3
    labels = meta.pixels("shN", 1)[:, :digits] @ 256 ** np.arange(digits)
    entries = pixels.reshape(-1, higher, 4)[: labels.max(initial=0) + 1, :, :3]
    if labels.max(initial=0) >= len(entries):
        raise InputError(f"{bundle.path} has labels beyond the end of its palette. {DAMAGED}")
    with np.errstate(over="ignore"):
        return meta.codebook("shN", entries).astype(np.float32)[entries], labels


def _quats(pixels: np.ndarray, version: int) -> np.ndarray:
    if version == 2:
        return from_smallest_three(pixels[:, 3] - FIRST_MODE, pixels[:, :3] / 127.5 - 1)
    turns = (pixels[:, :3] - 128.0) / 127  # the axis, times the angle in half turns
    lengths = np.linalg.norm(turns, axis=1, keepdims=True)
    return np.hstack([np.cos(np.pi / 2 * lengths), turns * np.pi / 2 * np.sinc(lengths / 2)])

"""Bringing a video frame's colours to sRGB. Phones film in HDR by default, which looks pale if read as sRGB.

The curves are those of ITU-R BT.2100, and white is the 203 cd/m2 of BT.2408. Every frame gets the same
mapping, so that a surface keeps its colour from view to view.
"""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageFilter

from splat_densify.data.capture import profiles

PQ, HLG = HDR_CURVES = 16, 18  # as ITU-T H.273 numbers them
_BT_709 = 1  # its number for the primaries of sRGB

_WHITE = 203
_KNEE = 0.5  # of white; brighter colours are pressed together, so that a sky keeps its clouds
_NODES = 52  # along each side of the table: every fifth level


def frame_to_srgb(image: Image.Image, curve: int, primaries: int) -> Image.Image:
    """An RGB frame, given the numbers that its video states."""
    wide = profiles.WIDE_PRIMARIES.get(primaries)
    if curve in HDR_CURVES:
        return image.filter(
            _table(curve, profiles.SRGB if primaries == _BT_709 else wide or profiles.BT_2020)
        )
    return profiles.to_srgb(image, wide and profiles.matrix_profile(wide, profiles.SRGB_CURVE))


@lru_cache
def _table(curve: int, primaries: profiles.Primaries) -> ImageFilter.Color3DLUT:
    signal = np.indices((_NODES,) * 3)[::-1].reshape(3, -1).T / (_NODES - 1)  # red changes fastest
    to_xyz = profiles.to_xyz(primaries)
    light = (_pq_light(signal) if curve == PQ else _hlg_light(signal, to_xyz[1])) / _WHITE
    light = (light @ np.linalg.solve(profiles.to_xyz(profiles.SRGB), to_xyz).T).clip(0)
    peak = light.max(axis=1, keepdims=True).clip(_KNEE)
    light *= (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak  # one factor for all three keeps the hue
    power, scale, shift, slope, end = profiles.SRGB_CURVE
    levels = np.where(light < slope * end, light / slope, (light ** (1 / power) - shift) / scale)
    return ImageFilter.Color3DLUT(_NODES, levels.astype(np.float32))


def _pq_light(signal: np.ndarray) -> np.ndarray:
    root = signal ** (32 / 2523)
    return 10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)


def _hlg_light(signal: np.ndarray, luminance: np.ndarray) -> np.ndarray:
    """As a display of 1,000 cd/m2 shows it."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * (scene @ luminance)[:, None] ** 0.2

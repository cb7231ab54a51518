"""A furnished room, ray-traced as a 360-degree camera sees it on a walk round. The floor is at +y."""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

from splat_densify.data.capture.model import Shot
from splat_densify.data.prepare.stills import save_still

_HALF = np.array([3.0, 1.3, 2.4])  # metres
_BLOCKS = np.array(  # centres and half sizes
    [
        [(0.0, 0.95, 0.0), (0.6, 0.35, 0.35)],
        [(-2.7, 0.3, 1.0), (0.3, 1.0, 0.6)],
        [(1.2, 0.9, -2.05), (0.9, 0.4, 0.35)],
        [(2.5, 0.0, 1.8), (0.15, 1.3, 0.15)],
    ]
)
_BALLS = ((0.2, 0.35, 0.0), 0.25), ((-2.2, 0.9, -1.7), 0.4), ((0.0, -1.0, 0.0), 0.2)
_SAMPLES = 1.5  # rays a pixel, along each side


def hits(eye: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The point that each unit ray [3, N] reaches from `eye` [3, 1 or N], and the thing that it is on."""
    inverse = 1 / np.where(rays == 0, 1e-12, rays)
    depths = [((np.sign(inverse) * _HALF[:, None] - eye) * inverse).min(0)]
    for center, half in _BLOCKS[..., None]:
        middle, reach = (center - eye) * inverse, half * np.abs(inverse)
        entering, leaving = (middle - reach).max(0), (middle + reach).min(0)
        depths.append(np.where((entering > 0) & (entering < leaving), entering, np.inf))
    for center, radius in _BALLS:
        offset = np.array(center)[:, None] - eye
        along = (offset * rays).sum(0)
        square = radius**2 + along**2 - (offset**2).sum(0)
        depths.append(np.where((square > 0) & (along > 0), along - np.sqrt(np.abs(square)), np.inf))
    return eye + np.min(depths, axis=0) * rays, np.argmin(depths, axis=0)


def write_walk(images: Path, count: int, width: int) -> list[Shot]:
    """Write untagged panoramas from a hand-held loop round the table. Returns their true poses."""
    random, shots, rays = np.random.default_rng(0), [], _rays(round(_SAMPLES * width))
    for index, angle in enumerate(np.linspace(0, 2 * np.pi, count, endpoint=False)):
        eye = np.array([1.7 * np.cos(angle), -0.2, 1.2 * np.sin(angle)]) + random.normal(0, 0.06, 3)
        turn = Rotation.from_euler("YXZ", [-angle, *random.normal(0, 0.08, 2)]).as_matrix()
        colors = _colors(*hits(eye[:, None], turn @ rays.reshape(3, -1))).reshape(*rays.shape[1:], 3)
        photo = Image.fromarray(colors).resize((width, width // 2), Image.Resampling.LANCZOS)
        shots.append(Shot.at(f"{index:03}.jpg", 1, np.column_stack([turn.T, -turn.T @ eye])))
        save_still(photo, images / shots[-1].name)
    return shots


def _rays(width: int) -> np.ndarray:
    longitude, latitude = np.meshgrid(
        *(((np.arange(n) + 0.5) / n - 0.5) * span for n, span in ((width, 2 * np.pi), (width // 2, np.pi)))
    )
    level = np.cos(latitude)
    return np.stack([level * np.sin(longitude), np.sin(latitude), level * np.cos(longitude)])


@cache
def _grain() -> np.ndarray:
    """Noise in cells of 4 cm, which fills the room and repeats nowhere."""
    noise = np.random.default_rng(1).normal(size=(152, 67, 122))
    grain = sum(sigma * gaussian_filter(noise, sigma) for sigma in (0.8, 2.5))
    return grain / np.std(grain)


def _colors(points: np.ndarray, things: np.ndarray) -> np.ndarray:
    """uint8 [N, 3]. Everything is marbled, between a light and a dark colour of its own."""
    light, dark = np.random.default_rng(2).uniform([[[150]], [[20]]], [[[245]], [[120]]], (2, 8, 3))[
        :, things
    ]
    grain = map_coordinates(_grain(), (points + _HALF[:, None]) / 0.04, order=1, mode="nearest")
    lamp = 0.6 + 0.4 / (1 + 0.1 * (points**2).sum(0))
    return ((dark + (light - dark) * (0.5 + 0.5 * np.tanh(grain + 0.5))[:, None]) * lamp[:, None]).astype(
        np.uint8
    )

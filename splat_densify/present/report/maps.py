"""Pictures of numbers: false-colour maps, and positions drawn into a photo's view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb

from splat_densify.data.dataset import Camera
from splat_densify.present.report import palette
from splat_densify.train.events import Preview


@dataclass(frozen=True)
class Scale:
    """Colours for a range of values. One scale serves a whole column, so that its maps can be compared."""

    colormap: str
    low: float
    high: float

    @classmethod
    def spanning(cls, colormap: str, maps: Sequence[np.ndarray]) -> "Scale":
        """From the first to the last percentile: a few extreme pixels would leave the rest one colour."""
        values = np.concatenate([values[np.isfinite(values)] for values in maps])
        low, high = np.quantile(values, (0.01, 0.99)) if len(values) else (0, 1)
        return cls(colormap, float(low), float(high))

    def paint(self, values: np.ndarray) -> np.ndarray:
        """uint8 [H, W, 3]; NaN takes the page's colour."""
        span = self.high - self.low
        flat = span <= 1e-4 * abs(self.high)  # Do not blow rounding errors up into a pattern.
        position = values * 0 + 0.5 if flat else (values - self.low) / span
        return colormaps[self.colormap].with_extremes(bad=palette.PANEL)(position, bytes=True)[..., :3]

    def css(self) -> str:
        stops = ", ".join(to_hex(color) for color in colormaps[self.colormap](np.linspace(0, 1, 9)))
        return f"background: linear-gradient(to right, {stops})"


def error_map(preview: Preview) -> np.ndarray:
    """The absolute error in 8-bit levels, averaged over the colours; NaN at pixels that do not count."""
    error = np.abs(preview.render.astype(np.float32) - preview.photo).mean(axis=2)
    return error if preview.valid is None else np.where(preview.valid, error, np.nan)


def mark(render: np.ndarray, camera: Camera, positions: np.ndarray, color: str) -> np.ndarray:
    """A dim, grey render with a dot, never hidden, at each of `positions` in COLMAP's frame."""
    height, width = render.shape[:2]
    local = positions @ camera.world_to_camera[:3, :3].T + camera.world_to_camera[:3, 3]
    x, y, z = camera.K @ local[local[:, 2] > 0].T
    dot = max(1, round(max(height, width) / 400))
    grid = -(-height // dot), -(-width // dot)
    counts = np.histogram2d(y / z, x / z, bins=grid, range=((0, camera.height), (0, camera.width)))[0]
    counts = counts.repeat(dot, axis=0).repeat(dot, axis=1)[:height, :width, None]
    cover = 1 - np.exp(
        -counts / max(0.8, 2 * counts.mean())
    )  # Dots grow fainter where they would fill the view.
    backdrop = 0.4 * render.mean(axis=2, keepdims=True)
    return (backdrop * (1 - cover) + 255 * np.array(to_rgb(color)) * cover).astype(np.uint8)

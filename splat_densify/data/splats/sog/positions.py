"""A SOG's positions: 16 bits an axis, spread evenly over sign(x) * log(1 + |x|) between the scene's ends."""

from dataclasses import replace

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.losses import Losses

_STEPS = 2**16 - 1
_HORIZONS = np.inf, 1024, 256, 64, 16  # times the radius that holds nine tenths of the Gaussians
# Steps as shares of a typical Gaussian's width: one that cannot be seen, and one that the user is told of.
_FINE, _COARSE = 0.1, 0.5


def to_codes(means: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The codes [N, 3], not yet rounded, and the two ends of their range."""
    values = _squeezed(means)
    low, high = values.min(axis=0), values.max(axis=0)
    # splat-transform takes a range of zero for one of 1, which the code 0 does not notice.
    return (values - low) * (_STEPS / np.where(high > low, high - low, 1)), low, high


def from_codes(codes: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    values = low + (high - low) * codes / _STEPS
    return np.sign(values) * np.expm1(np.abs(values))


def morton_order(codes: np.ndarray) -> np.ndarray:
    """Along the Z-order curve, on which neighbouring pixels mostly share the upper bytes of their codes."""
    bits = np.arange(16)
    spread = (np.arange(2**16)[:, None] >> bits & 1) @ 8**bits
    return np.argsort(spread[codes] @ [1, 2, 4], kind="stable")


def within_horizon(splats: Splats, losses: Losses) -> Splats:
    """With far strays drawn nearer and smaller, if they would cost all the others their precision.

    From the middle of the scene such a Gaussian looks as it did.
    """
    middle = np.median(splats.means, axis=0).astype(np.float64)
    offsets = splats.means - middle
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    radius = np.quantile(distances, 0.9, method="lower") or np.inf
    few = splats.select(slice(None, None, len(splats) // 10_000 + 1))
    widths = np.exp(np.median(few.log_scales, axis=1, keepdims=True).clip(-60, 60))
    sensitivity = np.median((1 + np.abs(few.means.astype(np.float64))) / widths, axis=0) / _STEPS

    def shrinking(horizon: float) -> np.ndarray:
        return 1 / np.maximum(distances / (horizon * radius), 1)

    def step(horizon: float) -> float:
        ends = middle + np.quantile(offsets * shrinking(horizon), (0, 1), axis=0)
        return float((sensitivity * np.ptp(_squeezed(ends), axis=0)).max())

    finest = step(_HORIZONS[-1])
    if finest > _COARSE:
        losses.remarks.append(
            f"SOG's 16-bit positions are coarse for this scene: their step is {finest:.1f} times a typical "
            "Gaussian's width. Crop the scene, or use .spz or .compressed.ply."
        )
    shrink = shrinking(next(horizon for horizon in _HORIZONS if step(horizon) <= max(_FINE, 1.25 * finest)))
    if not (moved := int((shrink < 1).sum())):
        return splats
    losses.remarks.append(
        f"Moved {moved:,} far Gaussians nearer and shrank them to look the same, so that the others keep "
        "their precision."
    )
    return replace(splats, means=middle + offsets * shrink, log_scales=splats.log_scales + np.log(shrink))


def _squeezed(means: np.ndarray) -> np.ndarray:
    return np.sign(means) * np.log1p(np.abs(means), dtype=np.float64)

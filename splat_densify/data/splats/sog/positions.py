"""A SOG's positions: 16 bits an axis, spread evenly over sign(x) * log(1 + |x|) between the scene's ends."""

from dataclasses import replace

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.losses import Losses

_STEPS = 2**16 - 1
_WIDEST = 64
_HORIZONS = np.inf, 1024, 256, 64, 16  # times the radius that holds nine tenths of the Gaussians
# Steps as shares of a typical Gaussian's width: one that cannot be seen, and one that the user is told of.
_FINE, _COARSE = 0.1, 0.5


def to_codes(splats: Splats, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The codes [N, 3] and the two ends of their range.

    Steps under `share` of a small Gaussian's width would only add noise to compress, so the range is widened.
    """
    values = _squeezed(splats.means)
    low = values.min(axis=0)
    finest = share / np.quantile(_sensitivities(splats), 0.9, axis=0)
    # A viewer that computes in float32 must still be able to take the exponential of the far end.
    step = np.maximum(np.ptp(values, axis=0) / _STEPS, np.minimum(finest, _WIDEST / _STEPS))
    return np.round((values - low) / step).astype(np.uint16), low, low + _STEPS * step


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
    sensitivity = np.median(_sensitivities(splats), axis=0) / _STEPS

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


def _sensitivities(splats: Splats) -> np.ndarray:
    """[M, 3], for a sample: the widths that a Gaussian moves when its squeezed position moves by 1."""
    few = splats.select(slice(None, None, len(splats) // 10_000 + 1))
    widths = np.exp(np.median(few.log_scales, axis=1, keepdims=True).clip(-60, 60))
    return (1 + np.abs(few.means.astype(np.float64))) / widths


def _squeezed(means: np.ndarray) -> np.ndarray:
    return np.sign(means) * np.log1p(np.abs(means), dtype=np.float64)

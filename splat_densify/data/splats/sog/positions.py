"""A SOG's positions: 16 bits an axis, spread evenly over sign(x) * log(1 + |x|) between the scene's ends."""

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.horizon import HORIZON, within_horizon
from splat_densify.data.splats.losses import Losses

_STEPS = 2**16 - 1
_LONGEST_STRIDE = 128
_NEAR_HORIZON = 16
# Steps as shares of a typical Gaussian's width: one that cannot be seen, and one that the user is told of.
_FINE, _COARSE = 0.1, 0.5


def to_codes(splats: Splats, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The codes [N, 3] and the two ends of their range.

    The ends must be the scene's own: PlayCanvas frames its view on them, and sorts in even bins between them.
    Steps under `share` of a small Gaussian's width would only add noise to compress, so low bits stay zero.
    """
    values = _squeezed(splats.means)
    low, high = values.min(axis=0), values.max(axis=0)
    step = np.where(high > low, high - low, 1) / _STEPS
    finest = share / np.quantile(_sensitivities(splats), 0.9, axis=0)
    stride = 2 ** np.log2((finest / step).clip(1, _LONGEST_STRIDE)).round()
    codes = stride * np.round((values - low) / step / stride)
    return codes.clip(max=_STEPS).astype(np.uint16), low, high


def from_codes(codes: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    values = low + (high - low) * codes / _STEPS
    return np.sign(values) * np.expm1(np.abs(values))


def morton_order(codes: np.ndarray) -> np.ndarray:
    """Along the Z-order curve, on which neighbouring pixels mostly share the upper bytes of their codes."""
    bits = np.arange(16)
    spread = (np.arange(2**16)[:, None] >> bits & 1) @ 8**bits
    return np.argsort(spread[codes] @ [1, 2, 4], kind="stable")


def within_reach(splats: Splats, losses: Losses) -> Splats:
    """Within the usual horizon, or within a nearer one if that would cost all the others their precision."""
    rows = np.arange(len(splats))
    sensitivity = np.median(_sensitivities(splats), axis=0) / _STEPS

    def step(radii: float) -> float:
        ends = np.quantile(within_horizon(splats, rows, Losses(), radii).means, (0, 1), axis=0)
        return float((sensitivity * np.ptp(_squeezed(ends), axis=0)).max())

    if (finest := step(_NEAR_HORIZON)) > _COARSE:
        losses.remarks.append(
            f"SOG's 16-bit positions are coarse for this scene: their step is {finest:.1f} times a typical "
            "Gaussian's width. Crop the scene, or use .spz or .compressed.ply."
        )
    fine = step(HORIZON) <= max(_FINE, 1.25 * finest)
    return within_horizon(splats, rows, losses, HORIZON if fine else _NEAR_HORIZON)


def _sensitivities(splats: Splats) -> np.ndarray:
    """[M, 3], for a sample: the widths that a Gaussian moves when its squeezed position moves by 1."""
    few = splats.select(slice(None, None, len(splats) // 10_000 + 1))
    widths = np.exp(np.median(few.log_scales, axis=1, keepdims=True).clip(-60, 60))
    return (1 + np.abs(few.means.astype(np.float64))) / widths


def _squeezed(means: np.ndarray) -> np.ndarray:
    return np.sign(means) * np.log1p(np.abs(means), dtype=np.float64)

"""The orderings and quantisations that the compact formats share."""

import math

import numpy as np

from splat_densify.color import SH_C0
from splat_densify.data.splats.arrays import Splats

MAX_LOG_SCALE = 20
CHUNK = 256  # neighbours that share their ranges in a compressed PLY


def most_gaussians_in(size: int) -> int:
    """The most that a compressed file of `size` bytes may claim to hold.

    Scenes take over 10 bytes a Gaussian. A file that is small enough to be harmless may take any number.
    """
    return max(100_000, size // 2)


def spatial_order(means: np.ndarray) -> np.ndarray:
    """An order in which each chunk fills a small box: a k-d tree's leaves, which outliers do not upset."""
    pending, leaves = [np.arange(len(means))], []
    columns = np.ascontiguousarray(means.T, np.float64)
    while pending:
        rows = pending.pop()
        if len(rows) <= CHUNK:
            leaves.append(rows)
        else:
            points, cut = columns.take(rows, axis=1), math.ceil(len(rows) / CHUNK) // 2 * CHUNK
            sample = np.sort(points[:, :: len(rows) // 128])
            widths = sample[:, -4] - sample[:, 3]  # without the ends, where a stray would be
            rows = rows[np.argpartition(points[widths.argmax()], cut)]
            pending += [rows[cut:], rows[:cut]]
    return np.concatenate(leaves)


def smallest_three(quats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest component's index and, with its sign made positive, the others scaled to -1..1."""
    quats = unit_quats(quats)
    largest = np.abs(quats).argmax(axis=1)
    is_largest = largest[:, None] == np.arange(4)
    others = quats[~is_largest].reshape(-1, 3) * np.sign(quats[is_largest])[:, None]
    return largest.astype(np.uint32), math.sqrt(2) * others


def from_smallest_three(largest: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The inverse of `smallest_three`."""
    others, quats = others / math.sqrt(2), np.empty((len(others), 4))
    is_largest = largest[:, None] == np.arange(4)
    quats[~is_largest], quats[is_largest] = others.ravel(), last_component(others)
    return quats


def last_component(others: np.ndarray) -> np.ndarray:
    """That of a unit quaternion, from the other three."""
    return np.sqrt(np.maximum(1 - np.square(others).sum(axis=1), 0))


def pack_bits(fractions: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    """Columns in 0..1 as bit fields of one integer, the first column highest."""
    packed = np.zeros(len(fractions), np.uint32)
    for column, bits in zip(fractions.T, widths, strict=True):
        packed = packed << bits | np.round(column.clip(0, 1) * (2**bits - 1)).astype(np.uint32)
    return packed


def unpack_bits(packed: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    """The inverse of `pack_bits`."""
    ones = 2 ** np.array(widths) - 1
    return (packed[:, None] >> sum(widths) - np.cumsum(widths) & ones) / ones


def unit_quats(quats: np.ndarray) -> np.ndarray:
    return quats / np.linalg.norm(quats.astype(np.float64), axis=1, keepdims=True)


def base_colors(splats: Splats) -> np.ndarray:
    return 0.5 + SH_C0 * splats.sh0[:, 0]


def opacity_column(splats: Splats) -> np.ndarray:
    return 1 / (1 + np.exp(-splats.opacity_logits[:, None]))


def sh0_of(colors: np.ndarray) -> np.ndarray:
    """The inverse of `base_colors`."""
    return (colors[:, None] - 0.5) / SH_C0


def logits_of(opacities: np.ndarray) -> np.ndarray:
    """For 8-bit opacities in 0..1. The ends move in by a quarter of a step, so that every logit is finite."""
    opacities = opacities.clip(0.25 / 255, 1 - 0.25 / 255)
    # The faintest step is the faintest that is drawn, and must not round to just below that.
    return np.log(opacities / (1 - opacities)) + 1e-6


def to_bytes(values: np.ndarray) -> np.ndarray:
    return np.round(values).clip(0, 255).astype(np.uint8)

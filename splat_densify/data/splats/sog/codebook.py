"""The tables of 256 numbers into which a SOG's scales, colours and harmonics are indices."""

import numpy as np

_EVEN, _TAIL = 192, 32  # entries


def codebook(values: np.ndarray, step: float) -> np.ndarray:
    """Even steps round the median, which WebP can predict, and ever longer ones out to the two ends."""
    middle = step * np.round(np.median(values) / step)
    even = middle + step * np.arange(-_EVEN // 2, _EVEN // 2)
    below, above = _tail(even[0] - values.min(), step), _tail(values.max() - even[-1], step)
    return np.concatenate([even[0] - below[::-1], even, even[-1] + above])


def indices(values: np.ndarray, book: np.ndarray) -> np.ndarray:
    """uint8: the nearest entries."""
    return np.searchsorted((book[1:] + book[:-1]) / 2, values).astype(np.uint8)


def _tail(reach: float, step: float) -> np.ndarray:
    """Distances from the even part's end."""
    even = step * np.arange(1, _TAIL + 1)
    return even * np.geomspace(1, max(reach / even[-1], 1), _TAIL)

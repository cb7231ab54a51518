"""Interpolating a picture through a lens's coarse map, or a panorama along rays, with no full-size map."""

import math

import numpy as np

from splat_densify.kernels.jit import inline, kernel

_TAPS = 6
_MARGIN = _TAPS // 2
_PHASES = 256  # positions between two pixels for which the weights are tabulated


def _weights(sharp: bool) -> np.ndarray:
    """Lanczos-3 or linear weights, [phase, tap]."""
    distance = np.arange(1 - _MARGIN, _MARGIN + 1) - np.linspace(0, 1, _PHASES + 1)[:, None]
    weights = np.sinc(distance) * np.sinc(distance / _MARGIN) if sharp else np.maximum(1 - abs(distance), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def warp(source: np.ndarray, positions: np.ndarray, sharp: bool) -> np.ndarray:
    """Resample uint8 [H, W] or [H, W, 3] at the same size; outside it, the nearest edge pixel is taken.

    `positions` [nodes, nodes, 2] holds the source's x and y, as shares of its width and height, on a grid
    that spans the result from edge to edge.
    """
    result = np.empty((*source.shape[:2], 3), np.uint8)
    _interpolate(_padded(source, wrap=False), positions, _weights(sharp), result)
    return result if source.ndim == 3 else result[..., 0]


def flat_view(panorama: np.ndarray, axes: np.ndarray, side: int, focal: float, sharp: bool) -> np.ndarray:
    """What a square pinhole camera sees of an equirectangular picture, uint8 [H, W] or [H, W, 3].

    The rows of `axes` are its right, down and forward. A coarse map would tear at the seam and the poles.
    """
    result = np.empty((side, side, 3), np.uint8)
    _flatten(_padded(panorama, wrap=True), axes, float(focal), _weights(sharp), result)
    return result if panorama.ndim == 3 else result[..., 0]


def _padded(source: np.ndarray, wrap: bool) -> np.ndarray:
    """Rows of red, green and blue in turn, with a margin for the taps. `wrap` joins the left to the right."""
    padded = np.empty((source.shape[0] + _TAPS, source.shape[1] + _TAPS, 3), np.uint8)
    padded[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] = np.atleast_3d(source)
    margins = np.r_[-_MARGIN:0, source.shape[1] : source.shape[1] + _MARGIN]
    origins = margins % source.shape[1] if wrap else margins.clip(0, source.shape[1] - 1)
    padded[:, _MARGIN + margins] = padded[:, _MARGIN + origins]
    padded[:_MARGIN], padded[-_MARGIN:] = padded[_MARGIN], padded[-_MARGIN - 1]
    return padded.reshape(len(padded), -1)


@inline
def _cell(pixel: int, pixels: int, nodes: int) -> tuple[int, float]:
    """The grid node before a pixel's centre, and how far it is from there to the next."""
    position = (pixel + 0.5) * ((nodes - 1) / pixels)
    return int(position), position - int(position)


@inline
def _between(grid: np.ndarray, i: int, j: int, down: float, right: float, axis: int) -> float:
    top = grid[i, j, axis] * (1 - right) + grid[i, j + 1, axis] * right
    bottom = grid[i + 1, j, axis] * (1 - right) + grid[i + 1, j + 1, axis] * right
    return top * (1 - down) + bottom * down


@inline
def _first_tap(share: float, pixels: int) -> tuple[int, int]:
    """Where the taps for a position start in the padded picture, and the phase of their weights."""
    position = min(max(share * pixels - 0.5, 0.0), pixels - 1.0)
    return int(position) + 1, int((position - int(position)) * _PHASES + 0.5)


@inline
def _first_tap_around(share: float, pixels: int) -> tuple[int, int]:
    """The same for a share from 0 to 1 of a width whose ends meet."""
    position = share * pixels + 0.5
    return int(position), int((position - int(position)) * _PHASES + 0.5)


@inline
def _byte(value: float) -> int:
    return int(min(max(value + 0.5, 0.0), 255.0))


@inline
def _sample(
    padded: np.ndarray, weights: np.ndarray, column: tuple[int, int], line: tuple[int, int]
) -> tuple[int, int, int]:
    """The colour at a position, which is given by its first taps."""
    (left, phase_x), (top, phase_y) = column, line
    red = green = blue = np.float32(0)
    for dy in range(_TAPS):
        row = np.uint64(top + dy)  # unsigned indices spare Numba's test for negative ones
        for dx in range(_TAPS):
            weight = weights[np.uint64(phase_y), dy] * weights[np.uint64(phase_x), dx]
            red += weight * np.float32(padded[row, np.uint64(3 * (left + dx))])
            green += weight * np.float32(padded[row, np.uint64(3 * (left + dx) + 1)])
            blue += weight * np.float32(padded[row, np.uint64(3 * (left + dx) + 2)])
    return _byte(red), _byte(green), _byte(blue)


@kernel
def _interpolate(padded: np.ndarray, positions: np.ndarray, weights: np.ndarray, result: np.ndarray) -> None:
    height, width, _ = result.shape
    for y in range(height):
        i, down = _cell(y, height, len(positions))
        for x in range(width):
            j, right = _cell(x, width, len(positions))
            column = _first_tap(_between(positions, i, j, down, right, 0), width)
            line = _first_tap(_between(positions, i, j, down, right, 1), height)
            result[y, x, 0], result[y, x, 1], result[y, x, 2] = _sample(padded, weights, column, line)


@kernel
def _flatten(
    padded: np.ndarray, axes: np.ndarray, focal: float, weights: np.ndarray, result: np.ndarray
) -> None:
    height, width, side = padded.shape[0] - _TAPS, padded.shape[1] // 3 - _TAPS, len(result)
    for i in range(side):
        for j in range(side):
            right, down = j + 0.5 - side / 2, i + 0.5 - side / 2
            x = right * axes[0, 0] + down * axes[1, 0] + focal * axes[2, 0]
            y = right * axes[0, 1] + down * axes[1, 1] + focal * axes[2, 1]
            z = right * axes[0, 2] + down * axes[1, 2] + focal * axes[2, 2]
            column = _first_tap_around(0.5 + math.atan2(x, z) / math.tau, width)
            line = _first_tap(0.5 + math.atan2(y, math.hypot(x, z)) / math.pi, height)
            result[i, j, 0], result[i, j, 1], result[i, j, 2] = _sample(padded, weights, column, line)

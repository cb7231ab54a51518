"""Interpolating a picture at the positions that a coarse map gives, without a map of the picture's size."""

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
    pixels = np.broadcast_to(np.atleast_3d(source), (*source.shape[:2], 3))
    result = np.empty(pixels.shape, np.uint8)
    padded = np.pad(pixels, ((_MARGIN, _MARGIN), (_MARGIN, _MARGIN), (0, 0)), "edge")
    _interpolate(np.ascontiguousarray(padded).reshape(len(padded), -1), positions, _weights(sharp), result)
    return result if source.ndim == 3 else result[..., 0]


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
def _byte(value: float) -> int:
    return int(min(max(value + 0.5, 0.0), 255.0))


@kernel
def _interpolate(padded: np.ndarray, positions: np.ndarray, weights: np.ndarray, result: np.ndarray) -> None:
    height, width, _ = result.shape
    for y in range(height):
        i, down = _cell(y, height, len(positions))
        for x in range(width):
            j, right = _cell(x, width, len(positions))
            left, phase_x = _first_tap(_between(positions, i, j, down, right, 0), width)
            top, phase_y = _first_tap(_between(positions, i, j, down, right, 1), height)
            red = green = blue = np.float32(0)
            for dy in range(_TAPS):
                row = np.uint64(top + dy)  # unsigned indices spare Numba's test for negative ones
                for dx in range(_TAPS):
                    weight = weights[np.uint64(phase_y), dy] * weights[np.uint64(phase_x), dx]
                    red += weight * np.float32(padded[row, np.uint64(3 * (left + dx))])
                    green += weight * np.float32(padded[row, np.uint64(3 * (left + dx) + 1)])
                    blue += weight * np.float32(padded[row, np.uint64(3 * (left + dx) + 2)])
            result[y, x, 0], result[y, x, 1], result[y, x, 2] = _byte(red), _byte(green), _byte(blue)

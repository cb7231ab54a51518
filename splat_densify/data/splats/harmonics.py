"""The spherical harmonics of any degree in NumPy, in the order and signs of the original 3DGS."""

import math

import numpy as np


def higher_basis(directions: np.ndarray, degree: int) -> np.ndarray:
    """[N, (degree + 1)^2 - 1]: bands 1 and up, at unit vectors [N, 3]."""
    x, y, z = directions.T
    basis = np.empty(((degree + 1) ** 2, len(directions)), directions.dtype)
    cosine, sine = np.ones_like(x), np.zeros_like(x)  # the parts of (x + i y)^m
    for m in range(degree + 1):
        # Legendre's P(band, m) over sin(polar angle)^m, by the recurrence in the band.
        below, legendre = np.zeros_like(z), np.full_like(z, (-1) ** m * math.prod(range(1, 2 * m, 2)))
        for band in range(m, degree + 1):
            square = (2 * band + 1) / (4 * math.pi) * math.factorial(band - m) / math.factorial(band + m)
            polar, middle = math.sqrt(2 * square if m else square) * legendre, band * (band + 1)
            basis[middle - m] = polar * sine
            basis[middle + m] = polar * cosine
            below, legendre = legendre, ((2 * band + 1) * z * legendre - (band + m) * below) / (band - m + 1)
        cosine, sine = x * cosine - y * sine, x * sine + y * cosine
    return basis[1:].T


def turning(rotation: np.ndarray, degree: int) -> np.ndarray:
    """The matrix T with which coefficients `T @ c` show along `rotation @ d` what `c` showed along `d`.

    Each band turns into itself, so a fit at enough directions is exact. `rotation` may also mirror.
    """
    directions = np.random.default_rng(0).normal(size=(4 * (degree + 1) ** 2, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    before, after = higher_basis(directions, degree), higher_basis(directions @ rotation.T, degree)
    matrix = np.linalg.lstsq(after, before, rcond=None)[0]
    return matrix.round(12)  # so that empty bands stay empty

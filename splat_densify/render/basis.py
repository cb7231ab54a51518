"""The real spherical harmonics up to degree 3, in the order and signs of the original 3DGS."""

import math

from splat_densify.color import SH_C0

Y1 = math.sqrt(3 / (4 * math.pi))
Y20, Y21, Y22 = (math.sqrt(k / math.pi) for k in (5 / 16, 15 / 4, 15 / 16))
Y30, Y31, Y32, Y33 = (math.sqrt(k / math.pi) for k in (7 / 16, 21 / 32, 105 / 16, 35 / 32))

# For each degree and each order m from 0 up, the factors of 1, z, z^2 and z^3 in front of (x + i y)^m.
_POLAR: tuple[list[tuple[float, ...]], ...] = (
    [(SH_C0, 0, 0, 0)],
    [(0, Y1, 0, 0), (-Y1, 0, 0, 0)],
    [(-Y20, 0, 3 * Y20, 0), (0, -Y21, 0, 0), (Y22, 0, 0, 0)],
    [(0, -3 * Y30, 0, 5 * Y30), (Y31, 0, -5 * Y31, 0), (0, Y32, 0, 0), (-Y33, 0, 0, 0)],
)
# A row a term: its order, which is negative for the imaginary part, and those four factors.
TERMS = [(m, *polar[abs(m)]) for degree, polar in enumerate(_POLAR) for m in range(-degree, degree + 1)]

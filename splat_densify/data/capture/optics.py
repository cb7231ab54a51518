"""A lens's field of view, and whether a real camera could have it.

A pose solver that has gone astray hides its error in the lens, so an absurd lens betrays wrong poses.
"""

import math
from collections.abc import Iterable

import numpy as np

from splat_densify.data.capture.lenses import Lens

_WIDEST, _WIDEST_FISHEYE = 135, 250  # degrees; the widest lenses that keep lines straight have 130
_MOST_BENDING = 0.3  # of the distance from the centre, at the middle of the far edge


def field_of_view(lens: Lens) -> float:
    """Degrees across the longer side, leaving distortion aside."""
    if lens.is_panorama:
        return 360.0
    return math.degrees(2 * (_reach(lens) if "FISHEYE" in lens.model else math.atan(_reach(lens))))


def focal_for(degrees: float, fisheye: bool) -> float:
    """The focal length with this field of view, in units of the longer side."""
    half = math.radians(degrees) / 2
    return 0.5 / (half if fisheye else math.tan(half))


def widest(fisheye: bool) -> int:
    return _WIDEST_FISHEYE if fisheye else _WIDEST


def fields_of_view(lenses: Iterable[Lens]) -> str:
    """Such as "70 degrees" or "48 to 66 degrees"."""
    angles = sorted(round(field_of_view(lens)) for lens in lenses)
    return f"{angles[0]} degrees" if angles[0] == angles[-1] else f"{angles[0]} to {angles[-1]} degrees"


def absurdity(lens: Lens) -> str | None:
    """What no real lens has, as the end of a sentence about this one; None if it is plausible."""
    if lens.is_panorama:
        return None
    is_fisheye = "FISHEYE" in lens.model
    if not 0 < (degrees := field_of_view(lens)) <= widest(is_fisheye):
        return f"has a field of view of {degrees:.0f} degrees"
    if is_fisheye:
        return None
    bent, _ = lens.distort(np.array([_reach(lens)]), np.zeros(1))
    bending = abs(float(bent[0]) / _reach(lens) - 1)
    return None if bending <= _MOST_BENDING else f"bends the picture's edge by {bending:.0%}"


def _reach(lens: Lens) -> float:
    """Half of the longer side, in focal lengths."""
    return lens.width / 2 / lens.focal[0] if lens.width >= lens.height else lens.height / 2 / lens.focal[1]

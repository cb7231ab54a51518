"""Where a photo's tags say that it was taken."""

import math
from contextlib import suppress
from typing import NamedTuple

from PIL import ExifTags, Image

_GPS = ExifTags.GPS
_MALFORMED = KeyError, TypeError, ValueError, ZeroDivisionError


class Fix(NamedTuple):
    latitude: float
    longitude: float
    altitude: float = math.nan  # metres
    error: float = math.nan  # metres across the ground, by the receiver's own account


def fix_of(exif: Image.Exif) -> Fix | None:
    """None also where a camera without reception wrote zeros."""
    tags = exif.get_ifd(ExifTags.IFD.GPSInfo)
    try:
        latitude, longitude = (
            (-1 if tags[side] in ("S", "W") else 1) * sum(float(v) / 60**i for i, v in enumerate(tags[angle]))
            for side, angle in (
                (_GPS.GPSLatitudeRef, _GPS.GPSLatitude),
                (_GPS.GPSLongitudeRef, _GPS.GPSLongitude),
            )
        )
    except _MALFORMED:
        return None
    if not (abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude)):
        return None
    fix = Fix(latitude, longitude)
    with suppress(*_MALFORMED):
        below_the_sea = tags.get(_GPS.GPSAltitudeRef) in (1, b"\1")
        fix = fix._replace(altitude=float(tags[_GPS.GPSAltitude]) * (-1 if below_the_sea else 1))
    with suppress(*_MALFORMED):
        fix = fix._replace(error=float(tags[_GPS.GPSHPositioningError]))
    return fix

"""A plain colour behind the subject: naming it, finding it, and telling where a photo shows it."""

import re
from typing import TYPE_CHECKING

from splat_densify.errors import InputError

if TYPE_CHECKING:
    import numpy as np

Color = tuple[int, int, int]

_NAMED: dict[str, Color | None] = {"none": None, "black": (0, 0, 0), "white": (255, 255, 255)}


def parse_background(text: str) -> Color | None:
    """The colour that `--background` names, for any value but `auto`."""
    word = text.strip().lower()
    if word in _NAMED:
        return _NAMED[word]
    if match := re.fullmatch(r"#?([0-9a-f]{2})([0-9a-f]{2})([0-9a-f]{2})", word):
        return int(match[1], 16), int(match[2], 16), int(match[3], 16)
    match = re.fullmatch(r" *, *".join(["([0-9]{1,3})"] * 3), word)
    if match and max(map(int, match.groups())) <= 255:
        return int(match[1]), int(match[2]), int(match[3])
    raise InputError(
        f"--background is {text!r}, but it must be auto, none, black, white, three numbers up to 255 such "
        "as 0,177,64, or six hex digits such as 00b140."
    )


def background_name(color: Color | None) -> str:
    """The reverse of `parse_background`."""
    return next((name for name, named in _NAMED.items() if named == color), ",".join(map(str, color or ())))


def empty_pixels(rgb: "np.ndarray", valid: "np.ndarray | None", color: Color) -> "np.ndarray":
    """bool [H, W]: where a photo shows the background.

    These are the pixels of its colour that connect to the photo's rim, so that a patch of that colour on the
    subject does not count. One pixel is left free around the subject.
    """
    import numpy as np  # `--help` imports this module
    from scipy import ndimage

    from splat_densify.data.background import TOLERANCE

    plain = np.abs(rgb.astype(np.int16) - color).max(axis=2) <= TOLERANCE
    if valid is not None:
        plain |= ~valid
    outside = ndimage.binary_propagation(np.zeros_like(plain), mask=plain, border_value=1)
    empty = ndimage.binary_erosion(outside, border_value=1)
    return empty if valid is None else empty & valid

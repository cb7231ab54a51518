"""Decoding photos and masks to 8 bits, the way round that their camera saw them."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageChops, UnidentifiedImageError

from splat_densify.data.capture.limits import MAX_PIXELS, check_limit
from splat_densify.data.capture.profiles import has_transparency, profile_of, to_srgb
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

Size = tuple[int, int]  # width, height

Image.MAX_IMAGE_PIXELS = None  # Pillow's limit refuses 200-megapixel photos; open_picture applies ours

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM", "JPEG2000")
_LEAST_RESIZE = 0.04  # a share of the longer side
_TURN = Image.Transpose
_UPRIGHT = {  # by EXIF orientation; 5 to 8 swap width and height
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_270,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_90,
}
_INVERSE = {6: 8, 8: 6}  # every other orientation undoes itself


@dataclass(frozen=True)
class Picture:
    """A file that has been checked against its camera."""

    path: Path
    size: Size  # after turning
    orientation: int  # the EXIF orientation to apply; 1 keeps the stored pixel order
    checksum: int
    inverse: bool = False  # a mask in which black is what is kept
    profile: bytes | None = field(default=None, repr=False)  # of a photo whose colours are not sRGB


def same_shape(a: Size, b: Size) -> bool:
    """Whether the smaller is the larger times one factor, with each side rounded up or down."""
    (w, h), (big_w, big_h) = sorted((a, b), key=sum)
    return abs(w * big_h - h * big_w) < big_w + big_h


def check_picture(path: Path, camera: Size, fallback_orientation: int = 1) -> Picture:
    """Make sure that a file is whole and has its camera's shape.

    COLMAP works on the stored pixel order, so an EXIF orientation is applied only if the picture fits no
    other way. A mask without the tag falls back on its photo's.
    """
    with open_picture(path) as image:
        stored, tag = stored_size(image), 1
        if not same_shape(stored, camera):
            tag = orientation(image) if orientation(image) > 4 else fallback_orientation
    size = stored[::-1] if tag > 4 else stored
    if not same_shape(size, camera):
        advice = "Rotate it back" if same_shape(stored[::-1], camera) else "Use the uncropped original"
        raise InputError(
            f"{path} is {stored[0]}x{stored[1]}, which does not fit its {camera[0]}x{camera[1]} camera. "
            f"{advice}, or run COLMAP on these pictures."
        )
    if 1 < abs(max(size) - max(camera)) < _LEAST_RESIZE * max(camera):
        raise InputError(
            f"{path} is {stored[0]}x{stored[1]}, so close to its {camera[0]}x{camera[1]} camera that it was "
            "probably cropped or undistorted. Use the model made for it, or if it was only resized, resize "
            "it back."
        )
    with open_picture(path) as image:
        profile = profile_of(image)
        if image.format == "PNG":
            image.verify()
        else:
            image.draft(None, (1, 1))  # a JPEG is read to its end, at an eighth of the size
            image.load()
        return Picture(path, size, tag, zlib.crc32(path.read_bytes()), profile=profile)


def decode_photo(picture: Picture, least: Size) -> tuple[Image.Image, Image.Image | None]:
    """The sRGB photo composited on black, and its alpha unless it is opaque.

    A JPEG of twice the size `least` or more comes back at that size, which saves most of the decoding.
    """
    with open_picture(picture.path) as image:
        return _on_black(to_srgb(_decoded(image, picture, least), picture.profile))


def decode_mask(picture: Picture) -> Image.Image:
    """A grey mask: its brightest channel, with transparency as black and a 0/1 mask stretched to 0/255."""
    with open_picture(picture.path) as image:
        is_lossy = image.format in ("JPEG", "MPO")
        colors, _ = _on_black(_decoded(image, picture, picture.size, keep_nonzero=True))
    red, green, blue = colors.split()
    grey = ImageChops.lighter(ImageChops.lighter(red, green), blue)
    if picture.inverse:
        return grey.point(lambda value: 0 if value else 255)
    if is_lossy:  # compression leaves specks in the black
        return grey.point(lambda value: value if value >= 64 else 0)
    return grey.point(lambda value: 255 * min(value, 1)) if grey.getextrema()[1] == 1 else grey


@contextmanager
def open_picture(path: Path, formats: tuple[str, ...] = FORMATS) -> Iterator[Image.Image]:
    """Open a file for a block, in which whatever Pillow raises about it becomes an InputError."""
    try:
        with path.open("rb") as file, Image.open(file, formats=formats) as image:
            check_limit(path, image.width * image.height, MAX_PIXELS, "pixels")
            if image.mode == "F":
                raise InputError(f"{path} has floating-point pixels. Convert it to 8 or 16 bits.")
            yield image
    except InputError:
        raise
    except UnidentifiedImageError:
        refuse_lfs_pointer(path)
        raise InputError(f"{path} is not a readable picture. Replace it with a JPEG, PNG or TIFF.") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Replace it with a good copy.") from None


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8."""
    tag = image.getexif().get(ExifTags.Base.Orientation)
    return tag if isinstance(tag, int) and tag in _UPRIGHT else 1


def eight_bit(image: Image.Image, path: Path, keep_nonzero: bool = False) -> Image.Image:
    """Scale 16-bit grey, which `convert` would clip. Any other picture is returned as it is."""
    if not image.mode.startswith("I"):
        return image
    levels = np.asarray(image).astype(np.int64)
    if levels.min() < 0 or levels.max() > 65535:
        raise InputError(f"{path} has values beyond 16 bits. Convert it to 8 or 16 bits.")
    return Image.fromarray(((levels + (256 if keep_nonzero else 128)) // 257).astype(np.uint8))


def stored_size(image: Image.Image) -> Size:
    """The size before any EXIF orientation is applied."""
    if image.format == "TIFF":  # Pillow reports the upright size of this format alone
        tags = image.getexif()
        return tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    return image.size


def _decoded(image: Image.Image, picture: Picture, least: Size, keep_nonzero: bool = False) -> Image.Image:
    stored, least = (picture.size[::-1], least[::-1]) if picture.orientation > 4 else (picture.size, least)
    if stored_size(image) != stored:
        raise InputError(f"{picture.path} has changed since the dataset was opened. Start again.")
    turned_by_pillow = orientation(image) if image.format == "TIFF" else 1
    draft = image.draft(None, least)
    image.load()
    if draft and image.size != stored:  # the box leaves out the padding that rounded the draft's size up
        image = image.resize(least, Image.Resampling.LANCZOS, box=draft[1])
    for tag in _INVERSE.get(turned_by_pillow, turned_by_pillow), picture.orientation:
        if tag != 1:
            image = image.transpose(_UPRIGHT[tag])
    return eight_bit(image, picture.path, keep_nonzero)


def _on_black(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    if not has_transparency(image):
        return image.convert("RGB"), None
    *colors, alpha = image.convert("RGBA").convert("RGBa").split()
    return Image.merge("RGB", colors), None if alpha.getextrema()[0] == 255 else alpha

"""Bringing a photo's colours to sRGB, which is what splat viewers show."""

import io
import struct
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

Primaries = tuple[tuple[float, float], ...]  # the chromaticities of red, green and blue
Curve = tuple[float, ...]  # g, a, b, c, d: light is (a x + b) ** g from x = d upwards, and c x below

SRGB_CURVE = 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045
SRGB = (0.64, 0.33), (0.3, 0.6), (0.15, 0.06)
DISPLAY_P3 = (0.68, 0.32), (0.265, 0.69), (0.15, 0.06)
BT_2020 = (0.708, 0.292), (0.17, 0.797), (0.131, 0.046)
WIDE_PRIMARIES = {9: BT_2020, 12: DISPLAY_P3}  # as ITU-T H.273 numbers them

_ADOBE_RGB = ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06)), (563 / 256, 1.0, 0.0, 0.0, 0.0)
_UNCALIBRATED, _ADOBE_INDEX = 0xFFFF, "R03"  # how cameras mark Adobe RGB, for which they embed no profile
_D65, _D50 = np.array([0.95046, 1, 1.08906]), np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_SAME = 2  # 8-bit levels by which the many profiles that are called sRGB may differ


def profile_of(image: Image.Image) -> bytes | None:
    """The colour profile of an opened file. None if its colours are sRGB, or if nothing usable says."""
    profile = image.info.get("icc_profile") or _named_profile(image)
    return profile if isinstance(profile, bytes) and _transform(profile, _color_mode(image)) else None


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An 8-bit picture with the colours of `profile` as sRGB, and with its alpha. Wider ones are clipped."""
    mode = _color_mode(image)
    if profile is None or (transform := _transform(profile, mode)) is None:
        return image
    clear = image.convert("RGBA") if has_transparency(image) else None
    converted = transform.apply((clear or image).convert(mode))
    if clear:
        converted.putalpha(clear.getchannel("A"))
    return converted


def has_transparency(image: Image.Image) -> bool:
    palette = image.palette.mode if image.mode == "P" and image.palette else None
    return image.mode in ("RGBA", "LA", "PA") or palette == "RGBA" or "transparency" in image.info


def to_xyz(primaries: Primaries) -> np.ndarray:
    """The matrix from linear RGB to XYZ, with the white of daylight (D65)."""
    columns = np.array([[x, y, 1 - x - y] for x, y in primaries]).T
    return columns * np.linalg.solve(columns, _D65)


@lru_cache
def matrix_profile(primaries: Primaries, curve: Curve) -> bytes:
    """The ICC profile of a colour space, for files that only name theirs."""

    def fixed(numbers: np.ndarray | Curve) -> bytes:
        return np.round(65536 * np.asarray(numbers)).astype(">i4").tobytes()

    to_d50 = np.linalg.solve(_BRADFORD, (_BRADFORD @ _D50 / (_BRADFORD @ _D65))[:, None] * _BRADFORD)
    colors = zip((b"rXYZ", b"gXYZ", b"bXYZ", b"wtpt"), (*(to_d50 @ to_xyz(primaries)).T, _D50), strict=True)
    tags = {name: b"XYZ \0\0\0\0" + fixed(color) for name, color in colors}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), b"para\0\0\0\0\0\3\0\0" + fixed(curve))
    table, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, data in tags.items():
        table, end = table + struct.pack(">4sII", name, end, len(data)), end + len(data)
    header = struct.pack(">I4xI12s12x4s28x12s48x", end, 4 << 24, b"mntrRGB XYZ ", b"acsp", fixed(_D50))
    return header + table + b"".join(tags.values())


def _named_profile(image: Image.Image) -> bytes | None:
    if primaries := WIDE_PRIMARIES.get(image.info.get("nclx_profile", {}).get("color_primaries")):  # HEIC
        return matrix_profile(primaries, SRGB_CURVE)
    if "exif" not in image.info:  # Pillow would decode a whole PNG to look for it
        return None
    exif = image.getexif()
    details = exif.get_ifd(ExifTags.IFD.Exif)
    if details.get(ExifTags.Base.ColorSpace) != _UNCALIBRATED or ExifTags.IFD.Interop not in details:
        return None
    return matrix_profile(*_ADOBE_RGB) if exif.get_ifd(ExifTags.IFD.Interop).get(1) == _ADOBE_INDEX else None


def _color_mode(image: Image.Image) -> str:
    return "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if it would change nothing. As in a browser, a damaged or unfitting profile counts as none."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    levels = np.random.default_rng(0).integers(0, 256, 1024 * len(mode), np.uint8)
    probe = Image.frombytes(mode, (32, 32), levels.tobytes())
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.quantile(abs(change), 0.95) > _SAME else None

"""Copying photos into a new dataset: upright, in sRGB, readable by COLMAP, and grouped by camera."""

import hashlib
import os
import shutil
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from PIL import ExifTags, Image, ImageOps

from splat_densify.data.capture.footage import HEIF, JPEG, Footage
from splat_densify.data.capture.names import INVERSE_MASK, decode_name
from splat_densify.data.capture.pictures import (
    FORMATS,
    Picture,
    decode_mask,
    eight_bit,
    open_picture,
    orientation,
    same_shape,
    stored_size,
)
from splat_densify.data.capture.profiles import has_transparency, profile_of, to_srgb
from splat_densify.data.gps import fix_of
from splat_densify.data.prepare.copies import second_copies
from splat_densify.data.prepare.extra import load
from splat_densify.data.prepare.panoramas import tagged_projection
from splat_densify.data.prepare.stills import Report, Still, mask_path, save_still
from splat_densify.data.wording import counted, one_per_line, some_of
from splat_densify.errors import InputError

_TAG = ExifTags.Base
_SENSOR_SIZE = _TAG.ExifImageWidth, _TAG.ExifImageHeight
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # in each unit of the focal plane's resolution
_OPTICS = _TAG.FocalLength, _TAG.FocalLengthIn35mmFilm, _TAG.DigitalZoomRatio, _TAG.LensModel
_AS_THEY_ARE = {"JPEG": JPEG, "MPO": JPEG, "PNG": (".png",)}
_SMALLEST = 64  # pixels on the shorter side; below it a file is an icon or a thumbnail


def copy_photos(footage: Footage, images: Path, notes: list[str], report: Report) -> list[Still]:
    """Fill `images`, and masks/ beside it. Unreadable files and copies are left out, with a note."""
    formats: tuple[str, ...] = FORMATS
    if any(path.suffix.lower() in HEIF for path in footage.photos):
        load("pi_heif", "Reading HEIC photos").register_heif_opener()
        formats = (*FORMATS, "HEIF")
    names = [decode_name(os.fsencode(path.relative_to(footage.folder))) for path in footage.photos]
    reserved, digests = {name.casefold() for name in names}, set()
    copies, stills, problems, repeated = second_copies(footage.photos, formats), [], [], []
    for done, (path, name) in enumerate(zip(footage.photos, names, strict=True)):
        report("Reading photos", done, len(names))
        try:
            still, converted = _read(path, formats)
        except InputError as error:
            problems.append(str(error))
            continue
        if (digest := hashlib.sha256(path.read_bytes()).digest()) in digests or path in copies:
            repeated.append(name)
            continue
        digests.add(digest)
        if converted is None:
            suffix = path.suffix.lower()
            name = _free_name(name, suffix if suffix in (".jpeg", ".png") else ".jpg", reserved, images)
            (images / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, images / name)
        else:
            is_png = converted.mode == "RGBA" or path.suffix.lower() == ".png"
            name = _free_name(name, ".png" if is_png else ".jpg", reserved, images)
            save_still(converted, images / name)
        stills.append(replace(still, name=name))
        try:
            if path in footage.masks:
                save_still(_upright_mask(footage.masks[path], path, formats), mask_path(images, name))
        except InputError as error:
            problems.append(str(error))
    if problems:
        notes.append(f"Left out {counted(len(problems), 'file')}:{one_per_line(problems)}")
    if repeated:
        notes.append(
            f"Left out {counted(len(repeated), 'photo')} that repeated another: {some_of(repeated)}."
        )
    if placed := sum(still.place is not None for still in stills):
        notes.append(
            f"The copies of {counted(placed, 'photo')} keep their GPS tags, so whoever gets the dataset can "
            "tell where they were taken."
        )
    return stills


def _read(path: Path, formats: tuple[str, ...]) -> tuple[Still, Image.Image | None]:
    """The still, as yet without a name, and its upright picture unless the file can be copied as it is."""
    with open_picture(path, formats) as image:
        if min(image.size) < _SMALLEST:
            raise InputError(f"{path} is only {image.width}x{image.height}.")
        turn, exif = orientation(image), image.getexif()
        place = fix[:2] if (fix := fix_of(exif)) else None
        still = Still("", _camera(path, image, turn), place, tagged_projection(image))
        profile = profile_of(image)
        is_plain = image.mode in ("RGB", "RGBA", "L") and turn == 1 and profile is None
        if is_plain and path.suffix.lower() in _AS_THEY_ARE.get(image.format or "", ()):
            image.draft(None, (1, 1))  # only to see that the file is whole
            image.load()
            return still, None
        tags, mode = _lens_tags(exif).tobytes(), "RGBA" if has_transparency(image) else "RGB"
        converted = to_srgb(eight_bit(ImageOps.exif_transpose(image), path), profile).convert(mode)
        converted.info = {"exif": tags}
        return still, converted


def _upright_mask(path: Path, photo: Path, formats: tuple[str, ...]) -> Image.Image:
    """A mask without a rotation tag is taken to lie as its photo is stored, if that shape fits it."""
    with open_picture(photo, formats) as image:
        photo_turn, photo_size = orientation(image), stored_size(image)
    with open_picture(path) as image:
        turn, size = orientation(image), stored_size(image)
    if turn == 1 and same_shape(size, photo_size):
        turn = photo_turn
    size = size[::-1] if turn > 4 else size
    if not same_shape(size, photo_size[::-1] if photo_turn > 4 else photo_size):
        raise InputError(f"The mask {path} is {size[0]}x{size[1]}, which does not fit its photo.")
    return decode_mask(Picture(path, size, turn, 0, inverse=path.name.startswith(INVERSE_MASK)))


def _camera(path: Path, image: Image.Image, turn: int) -> Hashable:
    """Photos with no tags are taken to share a camera if they share a folder and a size."""
    exif = image.getexif()
    details = exif.get_ifd(ExifTags.IFD.Exif)
    tags = exif.get(_TAG.Make), exif.get(_TAG.Model), *(details.get(tag) for tag in _OPTICS)
    return repr(tags) if any(tags) else path.parent, details.get(_TAG.BodySerialNumber), image.size, turn


def _lens_tags(exif: Image.Exif) -> Image.Exif:
    """The tags from which COLMAP guesses a focal length, and the place. Others may no longer be true."""
    kept = Image.Exif()
    kept.update({tag: exif[tag] for tag in (_TAG.Make, _TAG.Model) if tag in exif})
    details = exif.get_ifd(ExifTags.IFD.Exif)
    tags = *_OPTICS, _TAG.FocalPlaneXResolution, _TAG.FocalPlaneResolutionUnit, *_SENSOR_SIZE
    kept[ExifTags.IFD.Exif] = {tag: details[tag] for tag in tags if tag in details}
    kept[ExifTags.IFD.GPSInfo] = {
        tag: value
        for tag, value in exif.get_ifd(ExifTags.IFD.GPSInfo).items()
        if 0 < tag < 7 or tag == ExifTags.GPS.GPSHPositioningError
    }
    return kept


def sensor_focal(path: Path) -> float | None:
    """The focal length in pixels, for a photo whose tags give it only in pixels of the sensor.

    COLMAP takes those for the photo's own, so it is far off for a photo that has been scaled down since.
    """
    with Image.open(path) as image:
        details, side = image.getexif().get_ifd(ExifTags.IFD.Exif), max(image.size)
    try:
        sensor = max(int(details.get(tag, 0)) for tag in _SENSOR_SIZE)
        density = details[_TAG.FocalPlaneXResolution] / _MILLIMETRES[details[_TAG.FocalPlaneResolutionUnit]]
        focal = float(details[_TAG.FocalLength] * density) * side / sensor
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    return focal if focal > 0 and not details.get(_TAG.FocalLengthIn35mmFilm) else None


def _free_name(name: str, suffix: str, reserved: set[str], images: Path) -> str:
    """a.heic becomes a.jpg, or a.heic.jpg if there is an a.jpg too."""
    if not name.lower().endswith(suffix):
        short = str(PurePosixPath(name).with_suffix(suffix))
        name = name + suffix if short.casefold() in reserved else short
    while (images / name).exists():
        name += suffix
    return name

"""What the steps of preparing hand to each other."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

Report = Callable[[str, int, int], None]
"""Told a stage's name, how much of it is done, and out of how much."""


@dataclass(frozen=True)
class Still:
    """An upright JPEG or PNG in the new dataset's images/."""

    name: str
    camera: Hashable  # equal for stills that share their intrinsics
    place: tuple[float, float] | None = None  # latitude and longitude in degrees
    projection: str | None = None  # None if flat or untagged; else WHOLE or PART, of panoramas.py


def mask_path(images: Path, name: str) -> Path:
    """Where the mask of a still goes, by COLMAP's rule."""
    return images.with_name("masks") / f"{name}.png"


def save_still(image: Image.Image, path: Path) -> None:
    """As a PNG, or as a JPEG that loses next to nothing, with the picture's tags."""
    metadata = {"exif": image.info.get("exif", b""), "icc_profile": None}
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".png":
        image.save(path, compress_level=3, **metadata)
    else:
        image.save(path, quality=95, subsampling=0, **metadata)

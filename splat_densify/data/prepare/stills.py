"""What the steps of preparing hand to each other."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

Report = Callable[[str, int, int], None]
"""Told a stage's name, how much of it is done, and out of how much."""


@dataclass(frozen=True)
class Still:
    """An upright JPEG or PNG in the new dataset's images/."""

    name: str
    camera: Hashable  # equal for stills that share their intrinsics
    place: tuple[float, float] | None = None  # latitude and longitude in degrees


def save_still(image: Image.Image, path: Path, **metadata: Any) -> None:
    """As a PNG, or as a JPEG that loses next to nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    quality = {"compress_level": 3} if path.suffix.lower() == ".png" else {"quality": 95, "subsampling": 0}
    image.save(path, **quality, **metadata)

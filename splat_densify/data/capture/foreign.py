"""Pose files of other programs. They are not read, but each program can export a COLMAP model."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from splat_densify.data.wording import some_of

_WAYS_OUT = {
    "Metashape": "In Metashape 2.2 or later, choose File > Export > Export Cameras, and Colmap as the type",
    "RealityScan": "In RealityScan or RealityCapture, choose Alignment > Export > Registration, and COLMAP",
}
# By the file's extension: the program, and what the file's start must hold.
_FILES = {
    ".xml": ("Metashape", r"<document\b.*<(chunk|sensors)\b"),
    ".txt": ("Metashape", r"photoid\W+x\W+y\W+z\W+omega"),
    ".psx": ("Metashape", ""),
    ".psz": ("Metashape", ""),
    ".xmp": ("RealityScan", r"xcr:(position|rotation)\b"),
    ".csv": ("RealityScan", r"name\W+x\W+y\W+(z|alt)\W+(heading|yaw|omega)"),
    ".rcproj": ("RealityScan", ""),
    ".rsproj": ("RealityScan", ""),
}
_START = 4096  # bytes


def foreign_advice(file: Path) -> str | None:
    """Whose poses a file holds, and how to use them. None for any other file."""
    if (kind := _FILES.get(file.suffix.lower())) is None or not os.path.isfile(file):  # noqa: PTH113
        return None
    try:
        with file.open("rb") as stream:
            start = stream.read(_START).replace(b"\0", b"").decode("latin-1")  # the patterns are ASCII
    except OSError:
        return None
    if not re.search(kind[1], start, re.IGNORECASE | re.DOTALL):
        return None
    return f"{kind[0]}'s poses, which are not read. {_WAYS_OUT[kind[0]]}. Then train on that export"


def foreign_poses(files: Iterable[Path]) -> list[str]:
    """A sentence for each program whose poses are among `files`."""
    found = defaultdict(list)
    for file in files:
        if advice := foreign_advice(file):
            found[advice].append(str(file))
    return [f"{some_of(names)}: {advice}." for advice, names in found.items()]

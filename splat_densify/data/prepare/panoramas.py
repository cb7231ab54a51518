"""Telling 360-degree pictures from flat ones: by their tags, or else by their shape and their edges."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from splat_densify.data.capture.pictures import Size, open_picture, same_shape
from splat_densify.data.prepare.stills import Still, mask_path
from splat_densify.data.survey import evenly
from splat_densify.data.wording import counted, some_of

WHOLE, PART = "whole", "part"  # of a sphere, as a file's tags have it; stereo and cube maps count as PART

_JUDGED = 12  # pictures of each camera
_SIZE = (256, 128)
_BLACK = 8  # of 255, as the mean of what lies outside two fisheye circles
_EXPORT = "Export whole, single equirectangular pictures with the camera's app."


def tagged_projection(image: Image.Image) -> str | None:
    """What a photo's XMP says, in the GPano terms that 360-degree cameras and phones write."""
    xmp = image.info.get("xmp") or b""
    text = xmp if isinstance(xmp, str) else xmp.decode("utf-8", "replace")
    tags = dict(re.findall(r"""GPano:(\w+)\s*(?:=\s*["']|>)\s*(\w+)""", text))
    if "ProjectionType" not in tags:
        return None
    sides = [
        (tags.get(f"CroppedAreaImage{side}Pixels"), tags.get(f"FullPano{side}Pixels"))
        for side in ("Width", "Height")
    ]
    is_cropped = any(part and full and part != full for part, full in sides)
    is_whole = tags["ProjectionType"].lower() == "equirectangular" and same_shape(image.size, _SIZE)
    return WHOLE if is_whole and not is_cropped else PART


def find_panoramas(stills: Sequence[Still], images: Path, choice: str, notes: list[str]) -> list[Still]:
    """The stills that can be used, with WHOLE on each panorama and on no other. The rest are deleted."""
    if choice != "auto":
        return [replace(still, projection=WHOLE if choice == "on" else None) for still in stills]
    cameras: dict[Hashable, list[str]] = defaultdict(list)
    for still in stills:
        if still.projection is None:
            cameras[still.camera].append(still.name)
    found = {still.name: still.projection for still in stills}
    if tagged := [name for name in found if found[name] == WHOLE]:
        notes.append(f"Took {counted(len(tagged), 'picture')} for 360-degree panoramas, as their tags say.")
    if partial := [name for name in found if found[name] == PART]:
        notes.append(
            f"Left out {counted(len(partial), 'picture')} ({some_of(partial)}): their tags say that they are "
            f"cropped, stereo or other unusual panoramas. {_EXPORT} --panorama on or off overrules the tags."
        )
    for names in cameras.values():
        found |= dict.fromkeys(names, _by_looks(names, images, notes))
    for name in (name for name in found if found[name] == PART):
        (images / name).unlink()
        mask_path(images, name).unlink(missing_ok=True)
    return [replace(still, projection=found[still.name]) for still in stills if found[still.name] != PART]


def _by_looks(names: Sequence[str], images: Path, notes: list[str]) -> str | None:
    """For the untagged pictures of one camera. Phones also take flat ones of two by one."""
    if not same_shape(_thumbnail(images / names[0])[0], _SIZE):
        return None
    greys = np.stack([_thumbnail(images / names[i])[1] for i in evenly(range(len(names)), _JUDGED)])
    these = f"{counted(len(names), 'picture')} ({some_of(names)})"
    if _is_unstitched(greys):
        notes.append(f"Left out {these}: they show two fisheye circles side by side. {_EXPORT}")
        return PART
    if _wraps_around(greys):
        notes.append(
            f"Took {these} for 360-degree panoramas, since they are twice as wide as high and their left and "
            "right edges join. If they are flat, pass --panorama off."
        )
        return WHOLE
    notes.append(
        f"Took {these} for flat: they are twice as wide as high, but their left and right edges do not join. "
        "If they are 360-degree panoramas, pass --panorama on."
    )
    return None


def _thumbnail(path: Path) -> tuple[Size, np.ndarray]:
    """The picture's size, and a small grey copy."""
    with open_picture(path) as image:
        size = image.size
        image.draft("L", _SIZE)
        return size, np.asarray(image.convert("L").resize(_SIZE, Image.Resampling.BOX), np.float32)


def _wraps_around(greys: np.ndarray) -> bool:
    """Whether the first and last columns of [N, H, W] differ more as neighbours do than as far ones do."""
    seam = np.abs(greys[..., 0] - greys[..., -1]).mean()
    near, far = (np.abs(greys[..., apart:] - greys[..., :-apart]).mean() for apart in (1, _SIZE[0] // 2))
    return bool(seam < (near + far) / 2)


def _is_unstitched(greys: np.ndarray) -> bool:
    side = _SIZE[1]
    y, x = np.indices((side, 2 * side)) + 0.5
    radius = np.hypot(x % side - side / 2, y - side / 2) / (side / 2)
    return bool(greys[:, radius > 1.1].mean() < _BLACK < greys[:, abs(radius - 0.85) < 0.05].mean() / 4)

"""Finding photos that show the very same view twice, as a.heic and its export a.jpg do."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from splat_densify.data.capture.marks import bare
from splat_densify.data.capture.pictures import eight_bit, open_picture
from splat_densify.errors import InputError

_SIZE = 64  # pixels
_SAME = 0.95  # the cosine between two photos' edges, which falls fast as one of them shifts


def second_copies(photos: Sequence[Path], formats: tuple[str, ...]) -> set[Path]:
    """Photos that have the name and the view of a larger or earlier one, in another folder or format.

    The name alone does not tell: the cameras of a rig number their photos alike.
    """
    namesakes = defaultdict(list)
    for path in photos:
        namesakes[bare(path.stem)].append(path)
    copies = set()
    for group in (group for group in namesakes.values() if len(group) > 1):
        looks = {}
        for path in group:
            with suppress(InputError):  # it is named when the photos are copied
                looks[path] = _look(path, formats)
        order = sorted(looks, key=lambda path: -looks[path][0])
        edges = np.array([looks[path][1] for path in order]).reshape(len(order), 2 * _SIZE * (_SIZE - 1))
        repeats = np.tril(edges @ edges.T > _SAME, -1).any(axis=1)
        copies |= {path for path, is_repeat in zip(order, repeats, strict=True) if is_repeat}
    return copies


def _look(path: Path, formats: tuple[str, ...]) -> tuple[int, np.ndarray]:
    """The number of pixels, and the edges as a unit vector, which a change of tone or size hardly turns."""
    with open_picture(path, formats) as image:
        pixels = image.width * image.height
        image.draft("L", (4 * _SIZE, 4 * _SIZE))
        grey = eight_bit(ImageOps.exif_transpose(image), path).convert("L")
        small = np.asarray(grey.resize((_SIZE, _SIZE), Image.Resampling.LANCZOS), np.float32)
    edges = np.concatenate([np.diff(small, axis=axis).ravel() for axis in (0, 1)])
    return pixels, edges / max(float(np.linalg.norm(edges)), 1e-12)

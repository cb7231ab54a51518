"""The black rims that undistortion or letterboxing leave around a camera's photos.

A rim is black in every photo, and ends at a fixed edge behind which most photos are lit. The dark around a
subject has no such edge, since the subject's outline moves from photo to photo.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from splat_densify.data.capture.geometry import FEWEST_POINTS, places_in_view
from splat_densify.data.capture.pictures import decode_photo
from splat_densify.data.capture.sources import PhotoSource
from splat_densify.data.wording import counted, some_of

_FEWEST_PHOTOS, _MOST_PHOTOS = 3, 16  # that a rim is judged by
_SIDE = 640  # pixels
_BLACK, _LIT = 32, 48  # 8-bit levels
_WIDEST_EDGE = 0.02  # of the longer side, within which the photos' edges may differ or be blurred
_THIN, _WIDE = 0.05, 0.25  # shares of the frame


def with_rims(sources: Sequence[PhotoSource], points: np.ndarray, notes: list[str]) -> list[PhotoSource]:
    """The same photos, of which those with a rim know what lies inside it."""
    by_lens, groups = defaultdict(list), defaultdict[Hashable, list[PhotoSource]](list)
    for source in sources:
        if not source.lens.is_panorama:
            by_lens[source.lens, source.picture.size].append(source)
    for (lens, size), group in by_lens.items():  # some solvers give each photo a lens of its own
        groups[lens if len(group) >= _FEWEST_PHOTOS else None, size] += group
    insides: dict[str, Image.Image] = {}
    for group in (group for group in groups.values() if len(group) >= _FEWEST_PHOTOS):
        sample = group[:: -(-len(group) // _MOST_PHOTOS)]
        if (inside := _inside(sample)) is not None and not _is_empty_space(~inside, sample, points):
            mask = Image.fromarray(255 * inside.astype(np.uint8))
            insides |= {source.shot.name: mask for source in group}
            names = [source.shot.name for source in group]
            notes.append(
                f"A black rim covers {max(1 - inside.mean(), 0.01):.0%} of {counted(len(group), 'photo')} "
                f"({some_of(names)}). It is left out of the loss and the scores, unless you pass --as-is."
            )
    return [replace(source, inside=insides.get(source.shot.name)) for source in sources]


def _inside(sample: Sequence[PhotoSource]) -> np.ndarray | None:
    """bool [H, W]: what lies safely within the rim of these photos. None if they have no rim."""
    if (levels := _levels(sample)) is None:
        return None
    from scipy import ndimage  # slow to load, and most datasets do not get here

    peak = levels.max(axis=0)
    ringing = ndimage.maximum_filter(peak, 5) // 3  # what a JPEG may leave in the black beside a bright edge
    parts, count = ndimage.label(peak > np.maximum(ringing, _BLACK))
    if count == 0:
        return None
    # The largest part alone, so that a caption or a clock in a black bar goes with the bar.
    picture = ndimage.binary_fill_holes(parts == 1 + np.bincount(parts.ravel())[1:].argmax())
    if picture.all() or not _is_framed(picture):
        return None
    depth, lit = np.ceil(ndimage.distance_transform_edt(picture)), (levels > _LIT).mean(axis=0)
    rings = np.arange(1, max(3, round(_WIDEST_EDGE * max(picture.shape))) + 1)
    if depth.max() <= rings[-1] or (shares := ndimage.mean(lit, depth, rings)).max() < 0.5:
        return None
    return depth > rings[np.argmax(shares >= 0.95 * shares.max())]


def _levels(sample: Sequence[PhotoSource]) -> np.ndarray | None:
    """The photos' brightest channel [N, H, W], or None as soon as hardly any of the border stays black."""
    size, levels = sample[0].size(_SIDE), []
    for source in sample:
        colors, alpha = decode_photo(source.picture, size)
        bands = colors.resize(size, Image.Resampling.BOX).split()
        levels.append(np.max([np.asarray(band) for band in bands], axis=0))
        border = np.array([np.concatenate([a[0], a[-1], a[:, 0], a[:, -1]]) for a in levels])
        if alpha is not None or (border.max(axis=0) <= _BLACK).mean() < 0.05:
            return None  # a photo with alpha says itself what its black means
    return np.array(levels)


def _is_framed(picture: np.ndarray) -> bool:
    """Whether it lies in the frame as a picture does, and not as a subject or the land under a black sky."""
    span = max(picture.any(axis=0).mean(), picture.any(axis=1).mean())
    rim = ~picture
    is_centred = rim.mean() < _THIN or rim[::-1, ::-1][rim].mean() > 0.4
    return bool(is_centred and (span > 0.95 or picture.mean() > 0.6))


def _is_empty_space(rim: np.ndarray, sample: Sequence[PhotoSource], points: np.ndarray) -> bool:
    """A vase that turns in the dark keeps its outline too. But the scene goes on behind a true rim."""
    from scipy.ndimage import binary_erosion

    inside = ~rim
    is_rectangle = inside.sum() > 0.98 * inside.any(axis=0).sum() * inside.any(axis=1).sum()
    if is_rectangle or rim.mean() < _WIDE or len(points) < FEWEST_POINTS:
        return False
    places = np.concatenate([places_in_view(points, s.shot, s.lens) for s in sample])
    beyond = binary_erosion(rim, iterations=round(2 * _WIDEST_EDGE * max(rim.shape)) + 1, border_value=1)
    columns, rows = (places * rim.shape[::-1]).astype(int).T
    return bool(beyond[rows, columns].sum() < 0.02 * len(places))

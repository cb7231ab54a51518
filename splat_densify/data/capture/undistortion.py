"""The pinhole camera that stands in for a lens, and resampling pictures into it.

Positions here are shares of a picture's width and height, so one map serves photos, masks and outputs of
any size, and scaling moves no pixel centre.
"""

from functools import lru_cache

import numpy as np
from PIL import Image

from splat_densify.data.capture.lenses import Lens, Plane
from splat_densify.data.capture.pictures import Size

_ZOOMS = np.linspace(1, 1.1, 101)  # zooming in by up to a tenth is preferred to leaving blank pixels
_MAP_NODES = 257  # along each side; interpolating between them errs by millionths of the width
_OVERSAMPLING = 2  # interpolation blurs only the top octave, which the last reduction then discards


def intrinsics(lens: Lens, size: Size) -> np.ndarray:
    """K of the pinhole stand-in, for pictures of `size`."""
    zoom = _framing(lens)[0]
    (fx, fy), (cx, cy) = lens.focal, lens.principal_point
    sx, sy = size[0] / lens.width, size[1] / lens.height
    return np.array([[fx * zoom * sx, 0, cx * sx], [0, fy * zoom * sy, cy * sy], [0, 0, 1]])


def working_size(source: Size, result: Size) -> Size:
    """The size to decode and undistort at: the source's, held between the result's and twice that."""
    width, height = (min(max(own, out), _OVERSAMPLING * out) for own, out in zip(source, result, strict=True))
    return width, height


def resample(image: Image.Image, lens: Lens, size: Size, *, sharp: bool = True) -> np.ndarray:
    """An 8-bit picture taken through `lens`, as its stand-in would have taken it at `size`.

    Photos want the `sharp` Lanczos filter; masks want area averages, which do not ring.
    """
    antialias = Image.Resampling.LANCZOS if sharp else Image.Resampling.BOX
    if not lens.is_pinhole:
        from splat_densify.data.capture.warp import warp  # loads Numba, which pinhole datasets can do without

        source = np.array(image.resize(working_size(image.size, size), antialias))
        image = Image.fromarray(warp(source, _lens_map(lens), sharp))
    return np.array(image.resize(size, antialias))


def coverage(lens: Lens, size: Size) -> np.ndarray | None:
    """Which pixels of the stand-in the photo covers, as bool [H, W]; None if all."""
    return None if _framing(lens)[1] else _coverage(lens, size)


@lru_cache(maxsize=8)
def _coverage(lens: Lens, size: Size) -> np.ndarray:
    u, v = ((np.arange(count) + 0.5) / count for count in size)
    zoom, reach = _framing(lens)[0], _reach(lens)
    bands = np.array_split(v, 1 + len(v) // 64)  # to keep the float64 temporaries small
    return np.concatenate([_is_seen(lens, *_rays(lens, zoom, u, band[:, None]), reach) for band in bands])


@lru_cache(maxsize=64)
def _lens_map(lens: Lens) -> np.ndarray:
    """For a grid over the stand-in, edge to edge, the position in the photo: [nodes, nodes, 2]."""
    nodes = np.linspace(0, 1, _MAP_NODES)
    positions = _in_photo(lens, *_rays(lens, _framing(lens)[0], nodes, nodes[:, None]))
    return np.clip(np.nan_to_num(np.stack(positions, axis=-1)), -1, 2)


@lru_cache(maxsize=65536)
def _framing(lens: Lens) -> tuple[float, bool]:
    """The factor on the focal length, and whether the photo then fills the frame."""
    if lens.is_pinhole:
        return 1.0, True
    along, low, high = np.linspace(0, 1, 33), np.zeros(33), np.ones(33)
    border = np.concatenate([along, along, low, high]), np.concatenate([low, high, along, along])
    fills = _is_seen(lens, *_rays(lens, _ZOOMS[:, None], *border), _reach(lens)).all(axis=1)
    return float(_ZOOMS[fills.argmax()]), bool(fills.any())


def _rays(lens: Lens, zoom: float | np.ndarray, u: np.ndarray, v: np.ndarray) -> Plane:
    (fx, fy), (cx, cy) = lens.focal, lens.principal_point
    x, y = np.broadcast_arrays((u * lens.width - cx) / (fx * zoom), (v * lens.height - cy) / (fy * zoom))
    return x, y


def _in_photo(lens: Lens, x: np.ndarray, y: np.ndarray) -> Plane:
    with np.errstate(all="ignore"):
        column, row = lens.project(x, y)
    return column / lens.width, row / lens.height


def _is_seen(lens: Lens, x: np.ndarray, y: np.ndarray, reach: float) -> np.ndarray:
    u, v = _in_photo(lens, x, y)
    return (np.maximum(abs(u - 0.5), abs(v - 0.5)) <= 0.5 + 1e-9) & (np.hypot(x, y) <= reach)


def _reach(lens: Lens) -> float:
    """The radius up to which rays further out also land further out.

    Beyond it a distortion polynomial folds back, and would fill the corners with a mirror image.
    """
    x, y = _rays(lens, 1.0, np.array([0.0, 0, 1, 1]), np.array([0.0, 1, 0, 1]))
    steps = np.linspace(0, 1, 257)[:, None]
    with np.errstate(all="ignore"):
        rising = np.diff(np.hypot(*lens.distort(steps * x, steps * y)), axis=0) >= 0
    return float((steps[:-1] * np.hypot(x, y))[~rising].min(initial=np.inf))

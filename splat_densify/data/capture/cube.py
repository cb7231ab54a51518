"""A panorama as six flat views, one through each face of a cube about its camera.

A panorama is equirectangular, as in COLMAP: its centre looks along +z, longitude grows to the right, and its
top row looks along -y.
"""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import Shot
from splat_densify.data.capture.pictures import Size
from splat_densify.data.capture.undistortion import working_size

_X, _Y, _Z = np.eye(3)
FACES = {  # the rows are a view's right, down and forward, in the panorama's axes
    "front": np.array([_X, _Y, _Z]),
    "right": np.array([-_Z, _Y, _X]),
    "back": np.array([-_X, _Y, -_Z]),
    "left": np.array([_Z, _Y, -_X]),
    "up": np.array([_X, _Z, -_Y]),
    "down": np.array([_X, -_Z, _Y]),
}


def face_size(panorama: Size) -> Size:
    """The four views round the horizon share the panorama's columns."""
    side = max(round(panorama[0] / 4), 1)
    return side, side


def face_lens(panorama: Lens) -> Lens:
    side, _ = face_size((panorama.width, panorama.height))
    return Lens("SIMPLE_PINHOLE", side, side, (side / 2, side / 2, side / 2))


def face_shot(panorama: Shot, face: str) -> Shot:
    return Shot.at(f"{face}/{panorama.name}", panorama.lens_id, FACES[face] @ panorama.world_to_camera[:3])


def panorama_pose(faces: Mapping[str, np.ndarray]) -> np.ndarray:
    """The world-to-camera pose [3, 4] that best fits those of some faces, each of which may have moved."""
    rotations = [FACES[face].T @ pose[:3, :3] for face, pose in faces.items()]
    center = np.mean([-pose[:3, :3].T @ pose[:3, 3] for pose in faces.values()], axis=0)
    left, _, right = np.linalg.svd(np.mean(rotations, axis=0))
    return np.column_stack([left @ right, -left @ right @ center])


def whole_size(side: int) -> Size:
    """The size of a panorama whose views have `side` pixels."""
    return 4 * side, 2 * side


def cut(panorama: Image.Image, face: str, side: int, *, sharp: bool = True) -> np.ndarray:
    """One face of an 8-bit panorama, `side` pixels square. `sharp` is as in `resample`."""
    from splat_densify.data.capture.warp import flat_view  # loads Numba

    antialias = Image.Resampling.LANCZOS if sharp else Image.Resampling.BOX
    source = np.array(panorama.resize(working_size(panorama.size, whole_size(side)), antialias))
    fine = round(source.shape[1] / np.pi)  # as many pixels a radian at the centre as the panorama has
    view = Image.fromarray(flat_view(source, FACES[face], fine, fine / 2, sharp))
    return np.array(view.resize((side, side), antialias))

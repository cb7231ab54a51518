"""One view of a registered photo, with its masks: its camera and its pixels at any size."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageChops

from splat_densify.data.capture import cube
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import Shot
from splat_densify.data.capture.pictures import Picture, Size, decode_mask, decode_photo
from splat_densify.data.capture.undistortion import coverage, intrinsics, resample, working_size

_JUDGED_SIDE = 64  # pixels, at which a mask must keep something of a panorama's view


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera that matches its undistorted, downscaled photo."""

    name: str
    world_to_camera: np.ndarray  # float64 [4, 4], in COLMAP's frame
    K: np.ndarray  # float64 [3, 3]; the first pixel's centre is at (0.5, 0.5)
    width: int
    height: int

    @property
    def center(self) -> np.ndarray:
        """The camera's position in the world."""
        return -self.world_to_camera[:3, :3].T @ self.world_to_camera[:3, 3]


@dataclass(frozen=True, eq=False)
class Photo:
    """What a camera saw. The arrays may be shared with a cache: do not change them."""

    rgb: np.ndarray  # uint8 [H, W, 3], composited on black; black where not valid
    valid: np.ndarray | None = None  # bool [H, W], the pixels that count in loss and metrics; None: all
    alpha: np.ndarray | None = None  # uint8 [H, W], 0 where the scene is empty; None: opaque
    importance: np.ndarray | None = None  # uint8 [H, W], 255 on the subject

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in (self.rgb, self.valid, self.alpha, self.importance) if a is not None)


@dataclass(frozen=True)
class PhotoSource:
    """A shot with its checked photo and masks on disk, from which a `Camera` and a `Photo` are made."""

    shot: Shot
    lens: Lens
    picture: Picture
    mask: Picture | None = None
    importance: Picture | None = None
    inside: Image.Image | None = field(default=None, compare=False)  # at any size; 0 on the photo's black rim

    def size(self, max_size: int | None) -> Size:
        """The photo's size with its longer side limited. Photos are never enlarged."""
        width, height = self._full_size
        scale = min(1, max_size / max(width, height)) if max_size else 1
        return max(1, round(width * scale)), max(1, round(height * scale))

    def camera(self, max_size: int | None) -> Camera:
        size = self.size(max_size)
        return Camera(self.shot.name, self.shot.world_to_camera, intrinsics(self.lens, size), *size)

    def photo(self, max_size: int | None) -> Photo:
        size = self.size(max_size)
        # A masked photo is decoded whole, or what is to be ignored would be mixed into its neighbours.
        least = self.picture.size if self.mask else working_size(self.picture.size, self._whole_size(size))
        colors, alpha = decode_photo(self.picture, least)
        valid = coverage(self.lens, size)
        if keep := self._keep():
            wholly_kept = self._resample(keep, size, sharp=False) == 255
            valid = wholly_kept if valid is None else valid & wholly_kept
            colors = _painted_over(colors, keep, self._whole_size(size))
        rgb = self._resample(colors, size)
        if valid is not None:
            rgb[~valid] = 0
        return Photo(
            rgb,
            None if valid is None or valid.all() else valid,
            self._resample(alpha, size) if alpha else None,
            self._resample(decode_mask(self.importance), size, sharp=False) if self.importance else None,
        )

    def _keep(self) -> Image.Image | None:
        """255 where neither the mask nor a rim hides the photo. None if it has neither."""
        keep = _kept(self.mask) if self.mask else None
        if keep and self.inside:
            return ImageChops.darker(keep, self.inside.resize(keep.size, Image.Resampling.NEAREST))
        return keep or self.inside

    @property
    def _full_size(self) -> Size:
        return self.picture.size

    def _whole_size(self, size: Size) -> Size:
        """The size that the whole picture has at the scale of a view of `size`."""
        return size

    def _resample(self, image: Image.Image, size: Size, *, sharp: bool = True) -> np.ndarray:
        return resample(image, self.lens, size, sharp=sharp)


@dataclass(frozen=True)
class PanoramaView(PhotoSource):
    """One flat view of a panorama. The shot and the lens are the view's, and the pictures the panorama's."""

    panorama: str = field(kw_only=True)  # the name of its shot in the model
    face: str = field(kw_only=True)

    @classmethod
    def all_of(cls, whole: PhotoSource) -> list["PanoramaView"]:
        """The six views, without those that the mask hides."""
        faces, name = list(cube.FACES), whole.shot.name
        if whole.mask:
            keep = _kept(whole.mask).resize(cube.whole_size(_JUDGED_SIDE), Image.Resampling.BOX)
            faces = [face for face in faces if cube.cut(keep, face, _JUDGED_SIDE, sharp=False).max() == 255]
        rest = cube.face_lens(whole.lens), whole.picture, whole.mask, whole.importance
        return [cls(cube.face_shot(whole.shot, face), *rest, panorama=name, face=face) for face in faces]

    @property
    def _full_size(self) -> Size:
        return cube.face_size(self.picture.size)

    def _whole_size(self, size: Size) -> Size:
        return cube.whole_size(size[0])

    def _resample(self, image: Image.Image, size: Size, *, sharp: bool = True) -> np.ndarray:
        return cube.cut(image, self.face, size[0], sharp=sharp)


def without_side_views(cameras: Sequence[Camera]) -> list[Camera]:
    """The cameras of flat photos, and of each panorama only the one that looks to the front."""
    centers = {camera.name: camera.center for camera in cameras}

    def is_side_view(camera: Camera) -> bool:
        face, _, panorama = camera.name.partition("/")
        front = centers.get(f"front/{panorama}") if face in cube.FACES.keys() - {"front"} else None
        return front is not None and np.allclose(front, camera.center)

    return [camera for camera in cameras if not is_side_view(camera)]


def _kept(mask: Picture) -> Image.Image:
    return decode_mask(mask).point(lambda value: 255 if value else 0)


def _painted_over(colors: Image.Image, keep: Image.Image, size: Size) -> Image.Image:
    """Replace ignored pixels by a blur of the kept ones, so that resampling leaks nothing of them."""
    keep = keep.resize(colors.size, Image.Resampling.BOX).point(lambda value: 255 if value == 255 else 0)
    coarse = max(1, size[0] // 4), max(1, size[1] // 4)
    # Pillow weights colours by alpha when it resizes, which makes this a mean over kept pixels only.
    blur = Image.merge("RGBA", (*colors.split(), keep)).resize(coarse, Image.Resampling.BILINEAR)
    return Image.composite(colors, blur.convert("RGB").resize(colors.size, Image.Resampling.NEAREST), keep)

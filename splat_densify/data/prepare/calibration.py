"""Testing each camera for pixels that are not square, and for a principal point that is off centre.

COLMAP's usual lens has neither freedom. On stretched or cropped photos it bends the model instead, and its
error hardly shows that. On other photos the freedoms only follow the noise. So each is tried in a bundle
adjustment, and kept if it both changes the lens and lowers the cost clearly.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from splat_densify.data.prepare.adjusting import adjust
from splat_densify.data.prepare.extra import load_pycolmap

_LEAST_STRETCH = 0.03
_LEAST_SHIFT = 0.02  # of the longer side
_LEAST_GAIN = 0.02  # of the camera's share of the cost
_LEAST_EVIDENCE = 100  # that gain, times the number of the camera's observations
_FEWEST_PHOTOS, _LEAST_SHARE = 5, 0.1  # a camera with fewer of the model's photos is not tested
_TWO_FOCALS = {"SIMPLE_RADIAL": "OPENCV", "RADIAL_FISHEYE": "OPENCV_FISHEYE"}


@dataclass(frozen=True)
class RicherLens:
    """A COLMAP camera, and the freedoms that it has earned."""

    camera: Any
    is_stretched: bool
    is_off_centre: bool

    def note(self, photos: str) -> str:
        camera, findings = self.camera, []
        if self.is_stretched:
            way, stretch = (
                "in width" if _stretch(camera) > 0 else "in height",
                np.expm1(abs(_stretch(camera))),
            )
            findings.append(f"are stretched {way} by {stretch:.0%}")
        if self.is_off_centre:
            findings.append(
                f"have their optical centre {_shift(camera):.0%} off the middle, as cropped ones do"
            )
        return f"The photos ({photos}) {' and '.join(findings)}. Their lens in the dataset allows for that."


@dataclass(frozen=True)
class _Fit:
    model: Any
    cost: float


def richer_lenses(model: Any, threads: int) -> list[RicherLens]:
    """The cameras of a reconstruction that need more than their lens has. It is left as it is."""
    photos, observations = Counter[int](), Counter[int]()
    for image in map(model.image, model.reg_image_ids()):
        photos[image.camera_id] += 1
        observations[image.camera_id] += image.num_points3D
    found = (
        _tested(model, camera_id, observations[camera_id], threads)
        for camera_id, count in photos.items()
        if count >= max(_FEWEST_PHOTOS, _LEAST_SHARE * photos.total())
        and model.camera(camera_id).model_name in _TWO_FOCALS
    )
    return [lens for lens in found if lens]


def refined(model: Any, lens: RicherLens, threads: int) -> Any:
    """A copy of a reconstruction that has this lens already, adjusted with the lens's freedoms."""
    return _adjusted(model, lens.camera.camera_id, threads, centre=lens.is_off_centre).model


def _tested(model: Any, camera_id: int, observations: int, threads: int) -> RicherLens | None:
    share = observations / model.compute_num_observations()

    def is_clearly_better(fit: _Fit, simpler: _Fit) -> bool:
        return (
            simpler.cost - fit.cost > max(_LEAST_GAIN, _LEAST_EVIDENCE / observations) * share * simpler.cost
        )

    # The centre is freed first. Held in the wrong place, it would pass for a stretch.
    centred = _adjusted(model, camera_id, threads)
    shifted = _adjusted(centred.model, camera_id, threads, centre=True)
    both = _adjusted(shifted.model, camera_id, threads, centre=True, stretch=True)
    is_stretched = (
        is_clearly_better(both, shifted) and abs(_stretch(both.model.camera(camera_id))) > _LEAST_STRETCH
    )
    if is_stretched:
        centred, shifted = _adjusted(centred.model, camera_id, threads, stretch=True), both
    is_off_centre = (
        is_clearly_better(shifted, centred) and _shift(shifted.model.camera(camera_id)) > _LEAST_SHIFT
    )
    if not (is_stretched or is_off_centre):
        return None
    camera = (shifted if is_off_centre else centred).model.camera(camera_id)
    return RicherLens(load_pycolmap().Camera(camera.todict()), is_stretched, is_off_centre)


def _adjusted(
    model: Any, camera_id: int, threads: int, *, centre: bool = False, stretch: bool = False
) -> _Fit:
    """A copy, after a bundle adjustment in which one lens is free.

    `stretch` gives it a second focal length. COLMAP's lenses with two have more distortion terms as well,
    which could stand in for a shifted centre, so the distortion is then held.
    """
    colmap = load_pycolmap()
    model = colmap.Reconstruction(model)
    if stretch:
        camera = model.camera(camera_id)
        params = np.r_[camera.params[0], camera.params, np.zeros(7 - len(camera.params))]
        camera.model, camera.params = colmap.CameraModelId(_TWO_FOCALS[camera.model_name]), params
    others = set(model.cameras) - {camera_id}
    return _Fit(
        model, adjust(model, others, threads, refine_principal_point=centre, refine_extra_params=not stretch)
    )


def _stretch(camera: Any) -> float:
    return float(np.log(abs(camera.focal_length_x / camera.focal_length_y)))


def _shift(camera: Any) -> float:
    offset = camera.principal_point_x - camera.width / 2, camera.principal_point_y - camera.height / 2
    return float(np.hypot(*offset) / max(camera.width, camera.height))

"""Testing whether frames that share a camera, for want of tags, share their focal length too."""

from collections.abc import Collection, Mapping
from itertools import count
from typing import Any

import numpy as np

from splat_densify.data.prepare.adjusting import ROUGH_STEPS, adjust, thinned
from splat_densify.data.prepare.extra import load_pycolmap

_LEAST_ZOOM = 0.08  # in log focal length, between the 5th and the 95th percentile
_LEAST_GAIN = 0.06  # of the cost
_SAME = 0.02  # in log focal length, for a photo to share the lens of those before it


def zoomed_lenses(
    model: Any, cameras: Mapping[int, int], untagged: Collection[int], threads: int
) -> dict[int, Any]:
    """A camera for each image id if the zoom changed, or else nothing.

    `cameras` has the camera id of every image, placed or not, in the order of shooting. Each photo gets a
    focal length of its own in an adjustment, and a run of photos with like ones then shares a lens.
    """
    placed = set(model.reg_image_ids())
    free = {image_id for image_id in placed if cameras[image_id] in untagged}
    if not (free and model.num_points3D()):
        return {}
    colmap, model = load_pycolmap(), thinned(model)
    shared, apart = adjust(model, (), threads, steps=ROUGH_STEPS), _with_a_camera_each(model)
    cost = adjust(apart, placed - free, threads, steps=ROUGH_STEPS, refine_extra_params=False)
    if cost > (1 - _LEAST_GAIN) * shared:
        return {}
    lenses, new_ids = {}, count(max(cameras.values()) + 1)
    for camera_id in sorted({cameras[image_id] for image_id in free}):
        own = [image_id for image_id in cameras if cameras[image_id] == camera_id]
        known = [place for place, image_id in enumerate(own) if image_id in placed]
        logs = np.log(np.abs([apart.camera(own[place]).focal_length for place in known]))
        if np.ptp(np.percentile(logs, [5, 95])) < _LEAST_ZOOM:
            continue
        last = np.inf
        for image_id, log in zip(own, np.interp(range(len(own)), known, logs), strict=True):
            if abs(log - last) > _SAME:
                last, lens = log, colmap.Camera(model.camera(camera_id).todict())
                lens.camera_id, lens.focal_length = next(new_ids), np.exp(log)
            lenses[image_id] = lens
    return lenses


def _with_a_camera_each(model: Any) -> Any:
    """A copy in which each image's camera has the image's id."""
    colmap = load_pycolmap()
    copy = colmap.Reconstruction()
    for image in map(model.image, model.reg_image_ids()):
        copy.add_camera_with_trivial_rig(colmap.Camera(image.camera.todict() | {"camera_id": image.image_id}))
        pixels = np.array([feature.xy for feature in image.points2D])
        copy.add_image_with_trivial_frame(
            colmap.Image(image.name, pixels, image.image_id, image.image_id), image.cam_from_world()
        )
    for point in model.points3D.values():
        copy.add_point3D(point.xyz, point.track)
    return copy

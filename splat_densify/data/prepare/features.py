"""SIFT features of the stills, kept off whatever a mask or transparency hides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from splat_densify.data.capture.optics import focal_for
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.prepare.photos import sensor_focal
from splat_densify.data.prepare.sphere import sphere_features

_FEATURES = 4096  # COLMAP keeps whole scales, so a photo ends up with up to twice as many
_WORKING_SIZE = 3200  # pixels at which features are found; photos of under three quarters of it are doubled
# Of the longer side: 61 degrees across, between a phone's photos and its video, and an action camera's 127.
_USUAL_FOCAL, _FISHEYE_FOCAL = 0.85, 0.45


def first_guess(photo: Path, is_panorama: bool, fisheye: bool, fov: float | None) -> Any:
    """A COLMAP camera with the focal length of the tags (as its prior), of `fov`, or a usual one."""
    colmap = load_pycolmap()
    if is_panorama:
        return colmap.infer_camera_from_image(photo, {"camera_model": "EQUIRECTANGULAR"})
    focal = focal_for(fov, fisheye) if fov else _FISHEYE_FOCAL if fisheye else _USUAL_FOCAL
    model = "RADIAL_FISHEYE" if fisheye else "SIMPLE_RADIAL"
    camera = colmap.infer_camera_from_image(
        photo, {"camera_model": model, "default_focal_length_factor": focal}
    )
    if tagged := sensor_focal(photo):
        camera.focal_length, camera.has_prior_focal_length = tagged, True
    return camera


def extract(database: Path, folder: Path, masks: Mapping[str, Path], camera: Any, threads: int) -> None:
    """Add photos of one camera to the database. `masks` has their names, and where their masks would be."""
    colmap, scratch = load_pycolmap(), database.parent
    shown = {name: _shown(folder / name, mask) for name, mask in masks.items()}
    reader = {"existing_camera_id": camera.camera_id}
    if camera.is_spherical():
        colmap.import_images(database, folder, image_names=list(masks), options=reader)
        found = sphere_features([folder / name for name in masks], list(shown.values()), scratch, threads)
        with colmap.Database.open(database) as opened:
            for name, (positions, descriptors) in zip(masks, found, strict=True):
                if image := opened.read_image_with_name(name):
                    opened.write_keypoints(image.image_id, positions)
                    opened.write_descriptors(image.image_id, descriptors)
        return
    if any(own is not None for own in shown.values()):  # COLMAP wants a mask of its size for every photo
        reader["mask_path"] = scratch / "shown"
        reader["mask_path"].mkdir(exist_ok=True)
        for name, own in shown.items():
            plane = np.ones((camera.height, camera.width), bool) if own is None else own
            Image.fromarray(plane).convert("L").save(reader["mask_path"] / f"{name}.png", compress_level=1)
    doubled = max(camera.width, camera.height) < 0.75 * _WORKING_SIZE
    sift = {"max_num_features": _FEATURES, "first_octave": -1 if doubled else 0}
    options = {
        "num_threads": threads,
        "max_image_size": _WORKING_SIZE // 2 if doubled else _WORKING_SIZE,
        "sift": sift,
    }
    colmap.extract_features(database, folder, list(masks), reader_options=reader, extraction_options=options)


def _shown(photo: Path, mask: Path) -> np.ndarray | None:
    """bool [H, W], False where the mask is black or the photo transparent. None if it has neither."""
    with Image.open(photo) as image:
        size, planes = image.size, [image.getchannel("A")] if image.mode == "RGBA" else []
    if mask.exists():
        with Image.open(mask) as image:
            planes.append(image.resize(size, Image.Resampling.NEAREST))
    return np.all([np.asarray(plane) > 0 for plane in planes], axis=0) if planes else None

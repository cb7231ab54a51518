"""Writing a dataset's model again with other poses."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.cube import panorama_pose
from splat_densify.data.capture.model import Model, Shot
from splat_densify.data.capture.sources import PanoramaView
from splat_densify.data.dataset import Dataset


def write_posed_model(folder: Path, dataset: Dataset, world_to_camera: Mapping[int, np.ndarray]) -> None:
    """Write a binary COLMAP model that `--model FOLDER` loads with the dataset's photos.

    `world_to_camera` maps an index of `dataset.cameras` to a rigid [4, 4] pose in the dataset's frame. Other
    photos keep their poses. Skipped ones stay in the model, so that the same photos are held out. A
    panorama gets the mean pose of its views.
    """
    poses, faces = {}, defaultdict[str, dict[str, np.ndarray]](dict)
    for index, pose in world_to_camera.items():
        if isinstance(view := dataset.views[index], PanoramaView):
            faces[view.panorama][view.face] = pose
        else:
            poses[view.shot.name] = pose
    poses |= {name: panorama_pose(own) for name, own in faces.items()}
    shots = tuple(
        Shot.at(shot.name, shot.lens_id, poses[shot.name]) if shot.name in poses else shot
        for shot in dataset.model.shots
    )
    write_model(folder, Model(dataset.model.lenses, shots, dataset.points, dataset.colors))

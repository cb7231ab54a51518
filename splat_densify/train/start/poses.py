"""The refined poses of the run that `--init` names. Its Gaussians fit those, and not the dataset's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from splat_densify.data.capture.colmap import open_model
from splat_densify.data.capture.cube import face_shot
from splat_densify.data.capture.model import Shot
from splat_densify.data.capture.sources import PanoramaView
from splat_densify.data.dataset import Dataset
from splat_densify.data.splats.reading import splat_file

REFINED_MODEL = "refined-model"  # a folder of a run, written with --refine-poses
PosesByName = Mapping[str, list[list[float]]]  # world to camera, [4, 4]


def refined_poses(init: Path, dataset: Dataset) -> PosesByName:
    """For the training views that the run had too. Empty unless `init` is a run's result with such poses."""
    file = splat_file(init)
    if file.name != "splats.ply" or not (file.parent / REFINED_MODEL).is_dir():
        return {}
    shots, poses = {shot.name: shot for shot in open_model(file.parent / REFINED_MODEL).model.shots}, {}
    for view in (dataset.views[index] for index in dataset.train):
        if shot := shots.get(view.panorama if isinstance(view, PanoramaView) else view.shot.name):
            shot = face_shot(shot, view.face) if isinstance(view, PanoramaView) else shot
            poses[view.shot.name] = shot.world_to_camera.tolist()
    return poses


def with_poses(dataset: Dataset, poses: PosesByName) -> Dataset:
    if not poses:
        return dataset
    views = tuple(
        replace(view, shot=Shot.at(name, view.shot.lens_id, np.array(poses[name])))
        if (name := view.shot.name) in poses
        else view
        for view in dataset.views
    )
    return replace(dataset, views=views)

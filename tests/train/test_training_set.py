"""The few names that a loop of one's own needs."""

import numpy as np
import pytest
import torch

from splat_densify.data.dataset import load_dataset
from splat_densify.data.splats.ply import read_ply
from splat_densify.errors import InputError
from splat_densify.train.evaluation import evaluate
from splat_densify.train.training_set import TrainingSet
from tests.train.runs import moved, write_masks


def test_the_dataset_flags_are_keywords(tiny, tmp_path):
    masks = str(write_masks(tiny, tmp_path / "masks", slice(0, 16)))
    dataset = load_dataset(str(tiny), max_size=16, test_every=3, masks=masks)
    view = TrainingSet(dataset).view(0)
    assert (view.width, view.height, dataset.test) == (16, 12, (0, 3, 6))
    assert 0.4 < view.valid.float().mean() <= 0.5
    with pytest.raises(TypeError, match="size"):
        load_dataset(tiny, size=16)
    with pytest.raises(InputError, match="held out"):
        TrainingSet(load_dataset(tiny, test_every=1))


def test_a_pass_shows_each_training_photo_with_its_camera(dataset):
    data = TrainingSet(dataset, seed=1)
    views = sorted((data.view(step) for step in range(len(dataset.train))), key=lambda view: view.index)
    assert tuple(view.index for view in views) == dataset.train
    torch.testing.assert_close(torch.cat([view.viewmat for view in views]).inverse(), data.camtoworlds)


def test_the_file_lies_in_the_datasets_frame_and_scores_as_the_tensors_do(tiny, tmp_path):
    dataset = load_dataset(moved(tiny, tmp_path / "far", shift=(4e6, 5e5, 0), scale=30.0))
    data = TrainingSet(dataset)
    params = data.start(budget=200, sh_degree=1)
    assert params["shN"].shape == (170, 3, 3)
    assert params["means"].abs().max() < 3
    data.save_ply(params, tmp_path / "start.ply")
    splats = read_ply(tmp_path / "start.ply")
    distances = np.linalg.norm((splats.means + splats.offset)[:, None] - dataset.points, axis=2).min(1)
    assert np.median(distances) < 1e-3
    scores = evaluate(splats, dataset)
    assert scores["photos"] == data.evaluate(params)["photos"]
    assert scores["held_out"] == 2

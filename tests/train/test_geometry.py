"""The frame and the start cloud, on scenes that are far away, empty, polluted or barely seen."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from splat_densify.data.dataset import load_dataset
from splat_densify.data.splats.ply import read_ply
from splat_densify.train.evaluation import evaluate
from splat_densify.train.frame import frame_of
from splat_densify.train.start.cloud import FEWEST_POINTS
from tests.train.runs import finish, moved, run, trainer_for, with_model


def test_the_export_lies_on_colmaps_points(dataset):
    splats = trainer_for(dataset, strategy="none", budget=10_000).splats()
    assert not splats.offset.any()
    splats = splats.select(KDTree(splats.means).query(dataset.points)[1])  # they are in another order
    np.testing.assert_allclose(splats.means, dataset.points, atol=1e-4)
    np.testing.assert_allclose(splats.sh0[:, 0] * 0.28209479 + 0.5, dataset.colors / 255, atol=1e-5)


@pytest.mark.parametrize(("shift", "scale"), [((5e5, 4e6, 300.0), 1.0), ((0, 0, 0), 1e-4), ((9, 9, 9), 1e4)])
def test_quality_does_not_depend_on_the_coordinates(tiny, dataset, tmp_path, shift, scale):
    folder = moved(tiny, tmp_path / "moved", shift, scale)
    here, there = (trainer_for(d, strategy="none") for d in (dataset, load_dataset(folder)))
    torch.testing.assert_close(there.params, here.params, atol=1e-5, rtol=0)
    torch.testing.assert_close(there.views[0].viewmat, here.views[0].viewmat, atol=1e-6, rtol=0)
    expected = evaluate(finish(here).splats(), dataset)["psnr"]
    metrics = run(folder, tmp_path / "out", strategy="none")[-1].metrics
    splats = read_ply(tmp_path / "out" / "splats.ply")
    assert metrics["psnr"] == pytest.approx(expected, abs=0.7)  # training magnifies rounding
    assert evaluate(splats, load_dataset(folder))["psnr"] == pytest.approx(metrics["psnr"], abs=1e-4)
    assert splats.offset.any() == (shift[1] > 1e6)


def test_a_large_cloud_is_thinned_evenly_to_leave_room(dataset):
    assert trainer_for(dataset, budget=200).count == 50
    assert trainer_for(dataset, budget=200, strategy="gsplat-default").count == 50
    kept = trainer_for(dataset, budget=200, strategy="none").splats().means
    assert len(kept) == 200
    assert kept[:, 0].max() > np.quantile(dataset.points[:, 0], 0.9)


@pytest.mark.parametrize("points", [0, 2])
def test_without_points_the_start_is_random_and_in_view(dataset, points):
    bare = replace(dataset, points=dataset.points[:points], colors=dataset.colors[:points])
    assert 0.5 < frame_of(bare).unit / frame_of(dataset).unit < 2
    trainer = trainer_for(bare, budget=1000)
    means, seen = trainer.splats().means, False
    for camera in dataset.cameras:
        x, y, z = camera.K @ camera.world_to_camera[:3, :3] @ (means - camera.center).T
        seen |= (z > 0) & (abs(x / z - 16) < 16.01) & (abs(y / z - 12) < 12.01)
    assert len(means) > FEWEST_POINTS
    assert seen.all()
    before = evaluate(trainer.splats(), dataset)["psnr"]
    assert evaluate(finish(trainer).splats(), dataset)["psnr"] > before + 1


def test_far_outliers_change_neither_the_frame_nor_the_start(dataset):
    strays = np.array([[1e12, 0, 0], [0, -1e9, 3], [5e7, 5e7, 5e7]])
    polluted = replace(
        dataset,
        points=np.vstack([dataset.points, strays]),
        colors=np.vstack([dataset.colors, dataset.colors[:3]]),
    )
    assert frame_of(polluted).unit == pytest.approx(frame_of(dataset).unit, rel=0.02)
    assert trainer_for(polluted, budget=10_000).count == len(dataset.points)


def test_a_lone_point_does_not_start_as_a_huge_gaussian(dataset):
    lone = replace(
        dataset,
        points=np.vstack([dataset.points, [[0, -100, 0]]]),
        colors=np.vstack([dataset.colors, dataset.colors[:1]]),
    )
    assert np.exp(trainer_for(lone, budget=10_000).splats().log_scales).max() < 11


@pytest.mark.parametrize("points", [slice(None), slice(0)], ids=["points", "no points"])
@pytest.mark.parametrize("strategy", ["score", "gsplat-default"])
def test_cameras_that_do_not_move_keep_their_gaussians(tiny, tmp_path, strategy, points):
    still = with_model(
        tiny,
        tmp_path / "still",
        shots=lambda shots: tuple(replace(shots[0], name=shot.name) for shot in shots),
        points=lambda values: values[points],
        colors=lambda values: values[points],
    )
    tuning = {"prune_large_after": 0.1, "prune_above": 0.5, "extent_min": 0.25}
    trainer = trainer_for(load_dataset(still), strategy=strategy, tuning=tuning)
    start = trainer.count
    assert trainer.extent == 0.25
    assert len(finish(trainer).splats()) > start / 2

"""`--hold-out above` and `gap`: which photos they take, and which pixels and colours are scored."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from splat_densify.data.splits import away_split
from splat_densify.errors import InputError
from splat_densify.train.evaluation.away import Sight, exposed_like
from splat_densify.train.views import View
from tests.present.rigs import camera, survey

UPRIGHT = np.eye(3)


def split(cameras, kind):
    return away_split(cameras, range(len(cameras)), kind)


def test_above_scores_the_steepest_and_leaves_the_next_unused():
    pitches = [10, 60, 20, 5, 45, 15, 70, 25, 40, 0]
    cameras = [camera(UPRIGHT, [i, 0, 0], 36 * i, pitch) for i, pitch in enumerate(pitches)]
    assert split(cameras, "above") == ({1, 4, 6, 8}, {1, 6})


def test_gap_scores_the_middle_of_a_stretch():
    cameras = [camera(UPRIGHT, [x, 0, 0], 0, 0) for x in range(41)]
    assert split(cameras, "gap") == ({18, 19, 20, 21, 22}, {19, 20, 21})


@pytest.mark.parametrize(("count", "cause"), [(16, "tilted alike"), (3, "at least 5")])
def test_a_split_that_would_test_nothing_is_refused(count, cause):
    with pytest.raises(InputError, match=cause):
        split(survey(UPRIGHT)[:count], "above")


def seen(dataset, points):
    """What counts of a photo from x = 5, after one from x = 0. Both are 10 wide at a distance of 10."""
    K = np.array([[48, 0, 24], [0, 48, 24], [0, 0, 1.0]])
    two = replace(dataset, train=(0,), test=(1,), points=points)
    vars(two)["cameras"] = [
        replace(camera(UPRIGHT, [x, 0, 0], 0, 0), K=K, width=48, height=48) for x in (0, 5)
    ]
    view = View(torch.eye(4), torch.eye(3), torch.zeros(48, 48, 3), None, None, None, index=1)
    return Sight(two).narrowed(view).valid.float().mean(0)


def wall(left, right, distance):
    x, z = np.mgrid[left:right:99j, -6:6:199j].reshape(2, -1)
    return np.column_stack([x, np.full_like(x, distance), z])


def test_only_what_a_training_photo_framed_counts(dataset):
    assert seen(dataset, wall(-6, 11, 10)).tolist() == [1] * 24 + [0] * 24


def test_what_was_hidden_from_the_training_photos_does_not_count(dataset):
    columns = seen(dataset, np.concatenate([wall(-6, 11, 10), wall(-2, 1, 4)]))  # it hides x < 2.5
    assert columns[:11].max() == 0 and columns[14:24].min() == 1


def test_the_floor_behind_an_object_does_not_count_for_lying_beside_its_points(dataset):
    """At the object's depth, a photo from the side frames all of one from straight above."""
    K = np.array([[48, 0, 24], [0, 48, 24], [0, 0, 1.0]])
    cameras = camera(UPRIGHT, [0, -20, 0], 0, 0), camera(UPRIGHT, [0, 0, 10], 0, 90)
    two = replace(
        dataset, train=(0,), test=(1,), points=np.mgrid[-1:1:21j, -1:1:21j, 0:0:1j].reshape(3, -1).T
    )
    vars(two)["cameras"] = [replace(c, K=K, width=48, height=48) for c in cameras]
    view = View(torch.eye(4), torch.eye(3), torch.zeros(48, 48, 3), None, None, None, index=1)
    valid = Sight(two).narrowed(view).valid
    assert valid[20:28, 20:28].all() and valid.sum() <= 12 * 12


def test_exposure_is_fitted_on_the_counted_pixels_and_haze_is_not():
    rgb = torch.randint(0, 256, (8, 8, 3), dtype=torch.uint8)
    valid = torch.arange(8).expand(8, 8) < 4
    view = View(torch.eye(4), torch.eye(3), rgb, valid, None, None)
    dark = torch.where(valid[..., None], rgb / 255 * torch.tensor([0.5, 0.7, 0.9]), 1)
    assert (exposed_like(dark, view) - rgb / 255)[valid].abs().max() < 1e-5
    assert (exposed_like(rgb / 510 + 0.3, view) - rgb / 255)[valid].abs().mean() > 0.05


def test_a_run_records_its_split_and_eval_scores_it_alike(cli, tiny, tmp_path):
    status, _, err = cli("train", tiny, "--out", tmp_path, "--hold-out=above", "--steps=2", "--budget=300")
    assert status == 0, err
    config, metrics = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("config", "metrics"))
    again = json.loads(cli("eval", tmp_path, "--json")[1])
    assert (config["hold_out"], metrics["held_out"], again["held_out"]) == ("above", 2, 2)
    assert again["psnr"] == pytest.approx(metrics["psnr"], abs=1e-3)
    bare = (tmp_path / "splats.ply").rename(tmp_path.with_name("away.ply"))
    assert (
        json.loads(cli("eval", bare, tiny, "--json")[1])["psnr"] < again["psnr"] - 0.01
    )  # nothing is fitted

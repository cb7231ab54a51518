"""`--stereo` in the trainer and the command."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest

from splat_densify.cli.main import main
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.train.config import TrainConfig
from splat_densify.train.evaluation import evaluate
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer
from tests.train.hard_scenes import dark_object
from tests.train.runs import finish


@pytest.fixture(scope="module")
def ball(tmp_path_factory):
    return load_dataset(dark_object(tmp_path_factory.mktemp("ball")))


def settings(dataset, **flags):
    return resolve(TrainConfig(dataset=dataset.root, out=Path(), exposure="off", **flags), dataset)


def without_points(dataset):
    return replace(dataset, points=dataset.points[:0], colors=dataset.colors[:0])


def test_auto_matches_where_the_cloud_is_small_and_the_run_has_the_time(ball):
    assert settings(ball, steps=7000, budget=10_000).stereo_seeds > len(ball.points)
    assert not settings(ball, steps=7000, budget=10_000, stereo="off").stereo_seeds
    assert not settings(ball, steps=7000, budget=300).stereo_seeds
    assert not settings(ball, steps=50, budget=10_000).stereo_seeds
    assert settings(ball, steps=50, budget=10_000, stereo="on").stereo_seeds > len(ball.points)
    assert settings(without_points(ball), steps=50, budget=10_000).stereo_seeds


def test_no_held_out_photo_is_read(ball):
    chosen = settings(ball, steps=9, budget=3000, stereo="on")
    with patch.object(Dataset, "photo", autospec=True, side_effect=Dataset.photo) as photo:
        assert Trainer(ball, chosen).count > 1.5 * len(ball.points)
    read = {call.args[1] for call in photo.call_args_list}
    assert read and read <= set(ball.train)


def test_poses_without_points_do_about_as_well_as_with_them(ball):
    """Without stereo they lose about 5.5 dB, and seeds differ by 0.4."""

    def psnr(dataset, stereo):
        trainer = Trainer(dataset, settings(dataset, steps=80, budget=800, stereo=stereo))
        return evaluate(finish(trainer).splats(), ball)["psnr"]

    with_points = psnr(ball, "off")
    assert psnr(without_points(ball), "on") > with_points - 1
    assert psnr(without_points(ball), "off") < with_points - 3


def test_the_command_shows_the_matching_and_a_resumed_run_keeps_its_choice(ball, tmp_path, capsys):
    command = [
        "train",
        str(ball.root),
        "--out",
        str(tmp_path),
        "--steps",
        "9",
        "--budget",
        "2000",
        "--device",
        "cpu",
    ]
    assert main([*command, "--stereo", "on"]) == 0
    said = capsys.readouterr().out
    assert (
        said.index("Matching the photos")
        < said.index("\nphoto ")
        < said.index("Training on")
        < said.index("\nstep 1/9")
    )
    assert main([*command, "--resume", "--stereo", "off"]) != 0
    assert "--stereo is off, but the run has on" in capsys.readouterr().err

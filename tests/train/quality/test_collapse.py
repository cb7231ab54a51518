"""Short runs hold where large steps would wreck them, and a run that fails anyway says so."""

import json
from dataclasses import replace
from pathlib import Path

from splat_densify.cli.main import main
from splat_densify.data.dataset import load_dataset
from splat_densify.method import MethodTuning
from splat_densify.train.config import TrainConfig
from splat_densify.train.evaluation import evaluate
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer
from tests.train.hard_scenes import dark_object, walk_through
from tests.train.runs import finish, with_model

UNBOUNDED = {"means_max_step": 0, "scales_max_step": 0}
GENTLE = UNBOUNDED | {
    name: getattr(MethodTuning, name) for name in ("means_rate", "scales_rate", "means_decay")
}
STEPS = 150


def psnr(dataset, tuning):
    config = TrainConfig(
        dataset=dataset.root, out=Path(), steps=STEPS, budget=2000, stereo="off", tuning=tuning
    )
    return evaluate(finish(Trainer(dataset, resolve(config, dataset))).splats(), dataset)["psnr"]


def test_a_short_run_on_a_dark_object_beats_one_at_gsplats_rates(tmp_path):
    """By about 1.5 dB, and seeds differ by 0.2."""
    dataset = load_dataset(dark_object(tmp_path))
    assert psnr(dataset, {}) > psnr(dataset, GENTLE) + 0.5


def test_a_short_run_on_a_walk_beats_one_at_gsplats_rates(tmp_path):
    """By about 3 dB, and seeds differ by 0.5. The walk's ends are left out, as one swings by 5 dB."""
    dataset = load_dataset(walk_through(tmp_path))
    within = replace(dataset, test=dataset.test[1:-1])
    assert psnr(within, {}) > psnr(within, GENTLE) + 1


def test_the_bounds_on_a_step_hold_a_run_at_rates_that_would_wreck_it(tmp_path):
    """They save about 7 dB, and seeds differ by 1."""
    dataset, usual = load_dataset(walk_through(tmp_path)), MethodTuning.for_length(STEPS)
    large = {"means_rate": 4 * usual.means_rate, "scales_rate": 4 * usual.scales_rate}
    assert psnr(dataset, large) > psnr(dataset, large | UNBOUNDED) + 3


def test_a_run_on_wrong_poses_says_that_it_failed(tmp_path, capsys):
    def shuffled(shots):
        return tuple(replace(shots[7 * i % len(shots)], name=shot.name) for i, shot in enumerate(shots))

    sound = walk_through(tmp_path / "sound")
    for dataset, failed in (sound, False), (with_model(sound, tmp_path / "wrong", shots=shuffled), True):
        out = tmp_path / f"{dataset.name}-run"
        flags = "--steps", "100", "--budget", "1000", "--device", "cpu", "--exposure", "off"
        assert main(["train", str(dataset), "--out", str(out), *flags]) == 3 * failed
        assert json.loads((out / "metrics.json").read_text())["failed"] is failed
        report = (out / "report.html").read_text(encoding="utf-8")
        assert ("This run failed" in capsys.readouterr().err) == ("This run failed" in report) == failed
        assert ("Share it" in report) != failed

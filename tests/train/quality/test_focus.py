"""`--focus`."""

import json

import numpy as np
import pytest

from splat_densify.cli.main import main
from splat_densify.data.dataset import load_dataset
from splat_densify.errors import InputError
from splat_densify.train.focus import focus_box
from tests.train.hard_scenes import dark_object, walk_through
from tests.train.runs import moved, resume, run, run_until

BOX = "9,9,9,0,-9,-9"  # x above 0, by any two corners
LONGER = {"steps": 60, "tuning": {"refine_every": 0.05}}


def test_the_gaussians_go_into_the_box_and_eval_scores_the_same_subject(tiny, tmp_path, capsys):
    shifted, box = moved(tiny, tmp_path / "shifted", shift=(50, 0, 0), scale=2.0), "70,20,20,50,-20,-20"
    focused, even = (run(shifted, tmp_path / str(a), focus=box, alpha=a, **LONGER)[-1] for a in (4, 0))
    shares = [np.mean(result.splats.means[:, 0] > 50) for result in (focused, even)]
    assert shares[0] > shares[1] + 0.2  # about 0.89 against 0.53
    assert focused.metrics["subject_psnr"] != focused.metrics["psnr"]
    assert main(["eval", str(focused.out), str(shifted), f"--focus={box}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["subject_psnr"] == focused.metrics["subject_psnr"]


def test_a_run_keeps_its_box_when_it_resumes(tiny, tmp_path):
    whole = run(tiny, tmp_path / "whole", focus=BOX)[-1]
    run_until(6, tiny, tmp_path / "half", focus=BOX, save_every=2)
    with pytest.raises(InputError, match=r"--focus is 0\.0,0\.0"):
        resume(tiny, tmp_path / "half", focus="0,0,0,1,1,1")
    assert np.array_equal(resume(tiny, tmp_path / "half", focus=BOX)[-1].splats.means, whole.splats.means)


def test_auto_takes_what_the_cameras_aim_at_and_refuses_a_walk(tmp_path):
    low, high = np.reshape(focus_box("auto", load_dataset(dark_object(tmp_path / "ball"))), (2, 3))
    assert (low + high) / 2 == pytest.approx([0.01] * 3, abs=0.002)
    assert (high - low) / 2 == pytest.approx([0.4] * 3, abs=0.05)
    with pytest.raises(InputError, match="do not aim at one place"):
        focus_box("auto", load_dataset(walk_through(tmp_path / "walk")))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"focus": "1,2,3"}, "six numbers"),
        ({"focus": "-inf,0,0,1,1,1"}, "must be finite"),
        ({"focus": "70,70,70,71,71,71"}, "none of the dataset's points"),
        ({"focus": "auto", "score": "error"}, "only one of them"),
    ],
)
def test_a_bad_box_is_named(tiny, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        run(tiny, tmp_path, **flags)

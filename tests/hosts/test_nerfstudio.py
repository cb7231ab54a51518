"""`splatfacto-score` in the real nerfstudio. scripts/check_nerfstudio.py makes the environment for it."""

import json
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from plyfile import PlyData, PlyElement

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset

ROOT = Path(__file__).parents[2]
STEPS, BUDGET = 40, 300
INSTALLED = find_spec("nerfstudio") is not None
in_nerfstudio = pytest.mark.skipif(
    not INSTALLED, reason="needs nerfstudio: scripts/check_nerfstudio.py runs it"
)


def test_a_nerfstudio_that_lacks_something_gets_a_sentence_and_no_exception(monkeypatch):
    monkeypatch.setitem(sys.modules, "nerfstudio.configs.base_config", None)
    said = runpy.run_module("splat_densify.nerfstudio.entry")["METHOD"]
    assert "needs nerfstudio 1.1.5" in said and "ModuleNotFoundError" in said


def command(*words, fails=False):
    line = [sys.executable, "-m", "tests.hosts.nerfstudio_command", *map(str, words)]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert bool(done.returncode) == fails, done.stdout[-1000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The demo scene as ns-process-data would leave it, with more points than the budget."""
    folder = tmp_path_factory.mktemp("scene")
    write_demo_dataset(folder, size=64, views=12)
    dataset = load_dataset(folder)
    (fx, _, cx), (_, fy, cy), _ = dataset.cameras[0].K.tolist()
    frames = [
        {
            "file_path": f"images/{camera.name}",
            "transform_matrix": (np.linalg.inv(camera.world_to_camera) * [1, -1, -1, 1]).tolist(),
        }
        for camera in dataset.cameras
    ]
    lens = {"fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy, "w": 64, "h": 48}
    (folder / "transforms.json").write_text(
        json.dumps(lens | {"frames": frames, "ply_file_path": "cloud.ply"})
    )
    rows = np.rec.fromarrays([*dataset.points.T, *dataset.colors.T], names="x,y,z,red,green,blue")
    PlyData([PlyElement.describe(rows, "vertex")]).write(folder / "cloud.ply")
    return folder


def train(data, name, flags="", **options):
    """The run's folder, and what was printed."""
    places = ["--data", data, "--output-dir", data / "out", "--experiment-name", name, "--timestamp", "t"]
    flags = f"""--vis tensorboard --max-num-iterations {STEPS} --steps-per-save 12 --steps-per-eval-image 20
        --save-only-latest-checkpoint False --pipeline.model.budget {BUDGET} --pipeline.model.num-downscales 1
        --pipeline.model.refine-every 5 {flags}"""
    said = command("ns-train", "splatfacto-score", *places, *flags.split(), **options)
    return data / "out" / name / "splatfacto-score/t", said


def checkpoint(run, step):
    return run / f"nerfstudio_models/step-{step:09d}.ckpt"


def saved(run, step=STEPS - 1):
    return torch.load(checkpoint(run, step), weights_only=True)


def gaussians(run, name, step=STEPS - 1):
    return saved(run, step)["pipeline"][f"_model.gauss_params.{name}"]


@pytest.fixture(scope="module")
def trained(data):
    return train(data, "whole")


@pytest.mark.slow
@in_nerfstudio
def test_training_thins_the_start_and_ends_on_the_budget(trained):
    run, said = trained
    assert said.count("Thinned the start") == 1
    assert said.count("GSs added") >= 3
    assert len(gaussians(run, "means", 12)) < len(gaussians(run, "means")) == BUDGET
    assert saved(run)["optimizers"]["opacities"]["method"]["head"]["scale"] != 1


@pytest.mark.slow
@in_nerfstudio
def test_the_result_is_evaluated_and_exported(trained, tmp_path):
    run, _ = trained
    command("ns-eval", "--load-config", run / "config.yml", "--output-path", tmp_path / "scores.json")
    # Two seeds give 17.6 and 17.9 dB. At gsplat's rates, as if `attach` had done nothing, it is 15.3.
    assert json.loads((tmp_path / "scores.json").read_text())["results"]["psnr"] > 17
    command("ns-export", "gaussian-splat", "--load-config", run / "config.yml", "--output-dir", tmp_path)
    logits = gaussians(run, "opacities")[:, 0]
    visible = logits[logits.sigmoid() >= 1 / 255].numpy()
    assert len(visible) > 0.9 * BUDGET
    assert np.array_equal(PlyData.read(tmp_path / "splat.ply")["vertex"]["opacity"], visible)


@pytest.mark.slow
@in_nerfstudio
@pytest.mark.parametrize("step", [12, 36])
def test_a_resumed_run_keeps_learning_and_ends_where_it_would_have(trained, data, step):
    """nerfstudio saves no order of the photos, so the two runs are alike and not equal."""
    whole, _ = trained
    run, said = train(data, f"from-{step}", f"--load-checkpoint {checkpoint(whole, step)}")
    assert "Thinned" not in said
    assert max(checkpoint(run, 0).parent.iterdir()) == checkpoint(run, STEPS - 1)
    assert len(gaussians(run, "means")) == BUDGET
    assert not torch.equal(gaussians(run, "means"), gaussians(whole, "means", step))
    ours, theirs = saved(run), saved(whole)
    for key in ("done", "extent", "rates"):
        assert ours["optimizers"]["means"]["method"][key] == theirs["optimizers"]["means"]["method"][key]
    states = [one["pipeline"]["_model._extra_state"] for one in (ours, theirs)]
    assert states[0]["start_count"] == states[1]["start_count"]


@pytest.mark.slow
@in_nerfstudio
def test_other_settings_are_flags(data):
    model = "score error, sh-degree 0, stop-split-at 11, tuning scales_rate 0, camera-optimizer.mode SO3xR3"
    flags = " ".join(f"--pipeline.model.{flag}" for flag in model.split(", "))
    run, said = train(data, "flags", f"{flags} --max-num-iterations 14")
    result = saved(run, 13)
    assert said.count("GSs added") == 2
    assert len(result["pipeline"]["_model.gauss_params.means"]) == BUDGET
    assert result["pipeline"]["_model._extra_state"]["score_sums"] is not None
    assert result["optimizers"]["scales"]["param_groups"][0]["lr"] == 0


@pytest.mark.slow
@in_nerfstudio
def test_the_mcmc_flag_is_named_and_adds_no_penalties(trained, data):
    if "mcmc_opacity_reg" not in (trained[0] / "config.yml").read_text("utf-8"):
        pytest.skip("the flag came after nerfstudio 1.1.5: put a checkout of it on PYTHONPATH")
    run, said = train(data, "mcmc", "--pipeline.model.strategy mcmc --pipeline.model.mcmc-opacity-reg 100")
    assert "strategy mcmc is ignored" in said
    assert torch.equal(gaussians(run, "opacities"), gaussians(trained[0], "opacities"))

"""The manual's edits, in the trainers of the gsplat checkout that SPLAT_DENSIFY_GSPLAT names."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from plyfile import PlyData

from scripts.benchmarking.hosts.documented_edits import EDITS, diff_under, patched
from splat_densify.data.demo import write_demo_dataset
from splat_densify.errors import InputError
from tests.cuda.emulation import python_module

ROOT = Path(__file__).parents[2]
STEPS, BUDGET, CLOUD = 60, 250, 324
THREE_D, TWO_D = EDITS


def test_the_whole_method_takes_five_lines():
    assert sum(line.startswith("+") for line in diff_under("The whole method").splitlines()) <= 5


def test_an_edit_must_fit_one_place():
    assert patched("\na\nb\nc\n", " a\n+x\n@@\n-c\n+y\n") == "\na\nx\nb\ny\n"
    for source in ("\nba\n", "\na\nb\na\n"):
        with pytest.raises(InputError, match="not one"):
            patched(source, "-a\n")


@pytest.fixture(scope="module")
def run(tmp_path_factory, device):
    if not (checkout := os.environ.get("SPLAT_DENSIFY_GSPLAT")):
        pytest.skip("set SPLAT_DENSIFY_GSPLAT to a checkout of gsplat")
    data = tmp_path_factory.mktemp("data")
    write_demo_dataset(data, size=32, views=9)

    def run(script, edit, flags, preset="default"):
        """The folder of the results, and what was printed."""
        out = tmp_path_factory.mktemp("run")
        command = [*python_module("benchmarking.hosts.gsplat_host"), checkout, script, edit, device, "0"]
        command += [preset, "--save-ply"] if script == THREE_D else []
        command += ["--data-dir", data, "--data-factor", "1", "--result-dir", out, "--disable-viewer"]
        command += ["--max-steps", str(STEPS), "--eval-steps", "1", str(STEPS - 1), str(STEPS)]
        command += flags.split()
        paths = [str(ROOT / "scripts"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return out, done.stdout + done.stderr

    return run


def scores(out, step=STEPS - 1):
    return json.loads((out / f"stats/val_step{step:04d}.json").read_text())


def check_learned(out, count=BUDGET):
    assert scores(out)["num_GS"] == count
    assert scores(out)["psnr"] > scores(out, 0)["psnr"] + 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "flags"),
    [
        ("strategy", ""),
        ("method", "--packed --batch-size 2 --sparse-grad"),
        ("method", "--app-opt --pose-opt --antialiased --opacity-reg 0.001 --visible-adam"),
    ],
)
def test_the_trainer_thins_its_start_and_ends_on_the_budget(run, edit, flags):
    if "fused=True" in (Path(os.environ["SPLAT_DENSIFY_GSPLAT"]) / "examples" / THREE_D).read_text("utf-8"):
        # gsplat 1.6 passes that to the optimisers of these two flags, which fails with or without our edit.
        flags = flags.replace("--sparse-grad", "").replace("--visible-adam", "")
    out, said = run(THREE_D, edit, f"--strategy.budget {BUDGET} {flags}")
    assert said.count(f"Thinned the start from {CLOUD}") == 1
    assert "the run ended" not in said
    check_learned(out)


@pytest.mark.slow
def test_what_the_whole_method_evaluates_is_what_it_saves_and_exports(run):
    out, _ = run(THREE_D, "method", f"--strategy.budget {BUDGET}")
    check_learned(out)
    checkpoint = out / f"ckpts/ckpt_{STEPS - 1}_rank0.pt"
    logits = torch.load(checkpoint, map_location="cpu", weights_only=True)["splats"]["opacities"]
    exported = PlyData.read(out / f"ply/point_cloud_{STEPS - 1}.ply")["vertex"]["opacity"]
    assert np.array_equal(exported, logits.numpy())
    unedited, _ = run(THREE_D, "none", f"--ckpt {checkpoint}")
    # The trainer saves before its last update and evaluates after it, so the file is of the step before.
    assert scores(unedited)["psnr"] == pytest.approx(scores(out, STEPS - 2)["psnr"], abs=1e-4)


@pytest.mark.slow
def test_the_mcmc_preset_still_trains(run):
    flags = "--strategy.cap-max 330 --strategy.refine-start-iter 5 --strategy.refine-every 10"
    out, said = run(THREE_D, "method", flags, preset="mcmc")
    assert "changes nothing" in said
    assert scores(out)["num_GS"] == 330


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["strategy", "method"])
def test_the_2dgs_trainer_ends_on_the_budget(run, edit):
    out, _ = run(TWO_D, edit, f"--reset-every 0 budget={BUDGET}")
    check_learned(out)

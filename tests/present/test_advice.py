import html
import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import replace
from functools import wraps
from itertools import pairwise, zip_longest
from pathlib import Path

import pytest

from splat_densify.cli import inspect, train
from splat_densify.present.report.advice import Run, advise
from splat_densify.train.events import Progress


@pytest.fixture
def advice(scored):
    """The commands, by their titles, for a well-trained run with some figures changed."""
    started, finished = scored
    started = replace(started, settings=replace(started.settings, steps=1000))
    config = json.loads((finished.out / "config.json").read_text()) | {"steps": 1000}

    def commands(curve=(20, 25, 26, 26), psnrs=(26, 26, 26), given=None, stored=None, gains=(), **figures):
        history = [Progress(250 * step, 0.1, 100, 1, {}, psnr) for step, psnr in enumerate(curve, 1)]
        photos = {
            f"{index}.png": {"psnr": psnr, "psnr_corrected": psnr + gain}
            for index, (psnr, gain) in enumerate(zip_longest(psnrs, gains, fillvalue=0))
        }
        usual = {"psnr": 26, "peak_gaussians": 100, "gaussians": 100, "max_size": 48, "photos": photos}
        ended = replace(finished, metrics=usual | figures, history=history)
        run = Run(started, ended, 500, config | (stored or {}), given or {})
        return {item.title: item.command for item in advise(run)}

    return commands


def test_a_sound_run_is_only_told_how_to_share(advice):
    assert list(advice()) == ["Share it"]
    assert (
        "--crop auto" in advice(solidity=0.97)["Share it"]
        and "--crop" not in advice(solidity=0.7)["Share it"]
    )


@pytest.mark.parametrize(
    ("figures", "flags"),
    [
        ({"curve": (20, 24, 25, 26)}, "--steps 2000"),
        ({"curve": (20, 27, 26, 25), "peak_gaussians": 500}, "--sh-degree 1"),
        ({"peak_gaussians": 500}, "--budget 1000"),
        ({"curve": (13, 13.7, 13.7, 13.7), "psnr": 13.7, "peak_gaussians": 500}, " inspect "),
        ({"curve": (11, 12, 13, 14), "psnr": 14}, "--steps 2000"),
        ({"max_size": 16}, "--max-size 32"),
        ({"psnr": None, "curve": (), "psnrs": ()}, "--test-every 8"),
        ({"psnr_corrected": 28}, "--exposure on"),
        ({"psnrs": (26, 20, 27), "gains": (0, 5, 0), "psnr_corrected": 26.5}, "--exposure on"),
        ({"psnrs": (26, 20, 27), "gains": (0, 1, 0)}, "--refine-poses"),
        ({"psnrs": (26, 20, 27)}, "--refine-poses"),
        ({"psnrs": (26, 20, 27), "refine_poses": True}, " inspect "),
        ({"gaussians": 10**6}, "--budget 150000"),
    ],
)
def test_each_figure_gets_its_own_advice_with_real_flags(advice, cli, monkeypatch, figures, flags):
    first, _ = advice(**figures).values()
    assert flags in first
    for command in train, inspect:
        monkeypatch.setattr(command, "run", wraps(command.run)(lambda *_, **__: None))
    assert cli(*shlex.split(first)[1:])[0] == 0


def test_a_run_stands_for_its_dataset_when_it_is_inspected(cli, scored, tiny_dataset):
    assert (
        cli("inspect", scored[1].out)[1]
        == cli("inspect", tiny_dataset, "--test-every=2", "--max-size=48")[1]
        != ""
    )


def test_a_correction_that_was_on_is_not_advised(advice):
    assert list(advice(psnr_corrected=28, exposure=True)) == ["Share it"]


def test_a_dark_photo_is_explained_and_does_not_hide_a_blurred_one(advice):
    figures = {"psnrs": (26, 18, 27, 21, 26), "gains": (0, 8), "exposure": True}
    assert list(advice(**figures)) == [
        "One photo is exposed differently",
        "Look at the worst photo",
        "Share it",
    ]


@pytest.mark.slow
def test_the_reports_commands_run_in_the_runs_folder_and_replace_nothing(
    cli, tiny_run, tmp_path, monkeypatch
):
    pytest.importorskip("viser")
    (here := tmp_path / "my work").mkdir()
    monkeypatch.chdir(here)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    Path("it's.toml").write_text("steps = 4\n[tuning]\nssim_weight = 0.3")
    dataset, start = os.path.relpath(tiny_run.with_name("dataset")), shutil.copytree(tiny_run, here / "old")
    shutil.copytree(f"{dataset}/sparse/0", model := here / "poses")
    for taken in "run/scene.html", "run/shared.html", "run-larger/splats.ply":
        Path(taken).parent.mkdir(exist_ok=True)
        Path(taken).touch()
    flags = "--recipe", "it's.toml", "--init", start, "--model", "poses", "--max-size=24"
    assert cli("train", dataset, "--out", "run", *flags)[0] == 0
    for code in re.findall("<code>(.*?)</code>", Path("run/report.html").read_text("utf-8")):
        command = html.unescape(re.sub("<.*?>", "", code))
        subprocess.run(command, shell=True, check=True, cwd="run")
    again = json.loads(Path("run-larger-2/config.json").read_text())
    assert (again["tuning"]["ssim_weight"], again["init"], again["model"]) == (0.3, str(start), str(model))
    assert Path("run/shared-2.html").is_file()


def test_neighbours_are_named_from_the_run_and_a_shipped_recipe_by_its_name(advice, scored, monkeypatch):
    monkeypatch.chdir(beside := scored[1].out.parent)
    Path("my.toml").touch()
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("splat_densify.present.report.advice.script", lambda: beside / ".venv/bin/ours")
    for recipe, expected in ("my.toml", "../my.toml"), ("web", "web"):
        given, stored = {"recipe": Path(recipe), "init": Path("old")}, {"init": str(beside / "old; $HOME")}
        words = shlex.split(advice(max_size=16, given=given, stored=stored)["Use larger photos"])
        values = dict(pairwise(words))
        assert (values["--recipe"], values["--init"]) == (expected, "../old; $HOME")
        assert words[:3] == ["../.venv/bin/ours", "train", "."]


def test_a_command_repeats_the_run_but_for_its_change(advice, cli, monkeypatch):
    stored = {"sh_keep": 0.25, "skip_missing": True}
    given = {"resume": True, "opacity_head": False, "alpha": 2.5, "budget": 500}
    command = advice(peak_gaussians=500, stored=stored, given=given)["Allow more Gaussians"]
    seen = []
    monkeypatch.setattr(train, "run", wraps(train.run)(lambda flags, *_, **__: seen.append(flags)))
    assert cli(*shlex.split(command)[1:])[0] == 0
    (config,) = seen
    assert (config.budget, config.steps, config.test_every, config.sh_keep) == (1000, 1000, 2, 0.25)
    assert (config.skip_missing, config.resume, config.opacity_head, config.alpha) == (
        True,
        False,
        False,
        2.5,
    )
    assert (config.dataset, config.out) == (Path(), Path("../my run-finer"))

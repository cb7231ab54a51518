"""Finished runs and exported files of every release. The place of their dataset no longer exists."""

import json
import shutil

import numpy as np
import pytest

from splat_densify.data.splats.reading import read_splats
from tests.stored.host import DATASET, FILES

RUNS = sorted(FILES.glob("*/run"))
each_run = pytest.mark.parametrize("run", RUNS, ids=lambda path: path.parent.name)


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def scores(cli, splats, *flags):
    status, out, errors = cli("eval", splats, DATASET, "--json", *flags)
    assert status == 0, errors
    return json.loads(out)


@each_run
def test_eval_repeats_a_runs_own_score(cli, run):
    stored, found = metrics_of(run), scores(cli, run)
    assert (found["gaussians"], found["photos"].keys()) == (stored["gaussians"], stored["photos"].keys())
    assert found["psnr"] == pytest.approx(stored["psnr"], abs=0.01)


@each_run
def test_a_run_is_continued_from_its_own_quality(cli, run, tmp_path):
    flags = "--steps=4", "--device=cpu", "--exposure=off"
    status, _, errors = cli("train", DATASET, "--init", run, "--out", tmp_path / "next", *flags)
    assert status == 0, errors
    stored, found = metrics_of(run), metrics_of(tmp_path / "next")
    assert found["photos"].keys() == stored["photos"].keys()
    assert found["psnr"] > stored["psnr"] - 0.5


@each_run
def test_a_run_is_exported(cli, run, tmp_path):
    assert cli("export", shutil.copytree(run, tmp_path / "run"), tmp_path / "scene.ply")[0] == 0
    stored, exported = (read_splats(path).means for path in (run, tmp_path / "scene.ply"))
    assert np.array_equal(np.sort(stored, 0), np.sort(exported, 0))


def test_runs_of_all_releases_meet_in_one_table(cli):
    status, out, errors = cli("compare", *RUNS, "--format", "csv")
    assert status == 0, errors
    assert len(RUNS) >= 3
    assert all(str(metrics_of(run)["psnr"]) in out for run in RUNS)


@pytest.mark.parametrize("path", sorted(FILES.glob("*/splats.*")), ids=lambda path: path.name)
def test_a_file_for_sharing_draws_its_run(cli, path):
    stored, found = metrics_of(path.with_name("run")), scores(cli, path)
    assert found["gaussians"] == stored["gaussians"]
    assert found["psnr"] == pytest.approx(stored["psnr"], abs=0.1)

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from splat_densify import TrainingSet
from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import EXACT_DEPTH
from splat_densify.errors import InputError
from splat_densify.present.results.line import scores_line
from splat_densify.render.geometry import project, sample
from splat_densify.train.config import TrainConfig
from splat_densify.train.run import train
from tests.depth.variants import as_a_network, with_maps, write_maps
from tests.train.runs import finish, resume, run, run_until, trainer_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scanned(demo, tmp_path_factory):
    """With maps in another unit than the model's."""
    return with_maps(demo, tmp_path_factory.mktemp("scanned") / "scene", lambda depth: depth / 3)


def test_the_maps_are_trained_on_but_not_those_of_held_out_photos(demo, scanned, tmp_path):
    changed = shutil.copytree(scanned, tmp_path / "changed")
    for index in demo.test:
        np.save(changed / "depth" / f"view_{index:03d}.npy", np.ones((4, 4)))

    def means(folder, **flags):
        return finish(trainer_for(load_dataset(folder), steps=16, **flags)).params["means"]

    assert torch.equal(means(scanned), means(changed))
    assert not torch.equal(means(scanned), means(scanned, tuning={"metric_depth_weight": 0.0}))
    assert torch.equal(means(scanned, depth="off"), means(demo.root))


def test_a_host_gets_each_views_map_and_a_start_on_the_surfaces(scanned):
    dataset = load_dataset(scanned)
    data = TrainingSet(replace(dataset, points=dataset.points[:0], colors=dataset.colors[:0]))
    view, means = data.view(0), data.start(2000)["means"].detach()
    landing = project(means, view.K[0], view.viewmat[0])
    measured = sample(view.depth[..., None], landing.pixels, nearest=True)[:, 0]
    ratios = (landing.depths / measured)[landing.within(view.width, view.height) & (measured > 0)]
    assert len(means) == 1700
    assert (ratios < 0.9).float().mean() < 0.02 and ((ratios - 1).abs() < 0.05).float().mean() > 0.4


@pytest.mark.parametrize(("kind", "other"), [("metric", "relative"), ("relative", "metric")])
def test_a_run_resumes_exactly_and_only_with_its_own_maps(demo, tmp_path, kind, other):
    maps = write_maps(demo.root / EXACT_DEPTH, tmp_path / "maps")
    whole = run(demo.root, tmp_path / "whole", depth=str(maps), depth_kind=kind)[-1]
    run_until(12, demo.root, tmp_path / "cut", depth=str(maps), depth_kind=kind, save_every=10)
    moved, others = maps.rename(tmp_path / "moved"), write_maps(demo.root / EXACT_DEPTH, maps, shift=1)
    for flags, cause in (
        ({"depth": "off"}, f"has {kind} depth maps"),
        ({"depth_kind": other}, f"has {kind} depth maps"),
        ({"depth": str(others)}, "not those that the run was trained on"),
    ):
        with pytest.raises(InputError, match=cause):
            resume(demo.root, tmp_path / "cut", **flags)
    resumed = resume(demo.root, tmp_path / "cut", depth=str(moved))[-1]
    assert np.array_equal(resumed.splats.means, whole.splats.means)
    assert resumed.metrics.get("depth_error") == whole.metrics.get("depth_error")
    assert ("depth_error" in whole.metrics) == (kind == "metric")


def test_eval_and_the_report_repeat_a_runs_scores_and_name_no_folder(cli, demo, tmp_path):
    maps = write_maps(demo.root / EXACT_DEPTH, tmp_path / "maps")
    out = tmp_path / "run"
    assert cli("train", demo.root, "--out", out, "--steps=8", "--budget=500", "--depth", maps)[0] == 0
    error = json.loads((out / "metrics.json").read_text())["depth_error"]
    assert json.loads(cli("eval", out, "--json")[1])["depth_error"] == pytest.approx(error, rel=1e-3)
    report = (out / "report.html").read_text(encoding="utf-8")
    assert f"{error:.1%}" in report and 'alt="Measured: view_000.png"' in report
    assert str(tmp_path) not in report and "../maps" in report


def test_a_model_from_photos_alone_is_scored_whatever_the_maps_unit(cli, demo, scanned, tmp_path):
    out = run(demo.root, tmp_path / "run")[-1].out
    assert "depth" not in cli("eval", out)[1]
    exact = json.loads(cli("eval", out, "--json", "--depth", demo.root / EXACT_DEPTH)[1])
    assert json.loads(cli("eval", out, scanned, "--json")[1])["depth_error"] == pytest.approx(
        exact["depth_error"], abs=0.01
    )
    status, said, warned = cli("eval", out, with_maps(demo, tmp_path / "wrong", shift=5))
    assert status == 0 and "depth" not in said and "The shape is not scored" in warned


@pytest.mark.parametrize(("kind", "most"), [("metric", 0.04), ("relative", 0.075)])
def test_maps_bring_a_room_into_shape(scenes, tmp_path, kind, most):
    """From photos alone, such a run is off by over 0.1. `-s` shows the figures."""
    room, depth = scenes / "room", "auto"
    if kind == "relative":
        depth = str(write_maps(room / "depth", tmp_path / "maps", as_a_network()))
    config = TrainConfig(
        dataset=room, out=tmp_path / "run", steps=1500, budget=8000, max_size=160, depth=depth
    )
    started, *_, finished = train(config)
    print(scores_line(finished.metrics))
    assert started.settings.depth_use.kind == kind and finished.metrics["depth_error"] < most


def test_inspect_says_what_training_will_make_of_the_maps(scanned, cli):
    assert "metric depth maps" in cli("inspect", scanned)[1]

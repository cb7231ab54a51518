"""The benchmark of the regimes: its cases, what it keeps, and the count of its steered rival."""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.data.upright import up_direction
from splat_densify.errors import InputError
from splat_densify.train.config import TrainConfig
from splat_densify.train.run import train


@pytest.fixture
def part(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "scripts"), *sys.path])
    return lambda name: import_module(f"benchmarking.regimes.{name}")


def test_every_run_that_cannot_change_is_kept(part):
    results = part("results")
    kept = {(key.split()[0], key.partition("; ")[2]) for key in results.read_kept()}
    runs = [
        results.Run(case, name, seed, "")
        for case in part("cases").all_cases()
        for name in case.contenders
        for seed in range(case.seeds)
    ]
    assert kept == {(run.case.dataset, run.key.partition("; ")[2]) for run in runs if run.may_be_kept}


def test_kept_results_are_only_for_the_very_same_dataset(part, tmp_path, monkeypatch):
    write_demo_dataset(tmp_path / "demo", size=16, views=9)
    results, case = (
        part("results"),
        part("cases").Case("short", "9 steps", "demo", {"steps": 9}, 2, ("MCMC, as shipped",)),
    )
    fingerprint = results.load_dataset(tmp_path / "demo").fingerprint[:8]
    monkeypatch.setattr(results, "KEPT", tmp_path / "kept.json")
    results.KEPT.write_text("{}")
    scores = [results.Scores(20 + seed, 0.5, 0.25, 1000, 3) for seed in range(2)]
    results.keep(
        [(results.Run(case, "MCMC, as shipped", seed, fingerprint), scores[seed]) for seed in range(2)]
    )
    found = results.measure([case], {"demo": tmp_path / "demo"}, tmp_path, "cpu", 1)
    assert "| MCMC, as shipped | 20.50 ± 0.71 | 20.50 | 0.500 | 0.250 | 1,000 | 3.0 |" in part(
        "tables"
    ).tables(found)
    assert results.Run(case, "MCMC, as shipped", 0, "another").key not in results.read_kept()


@pytest.mark.parametrize("contender", ["absgrad, as shipped", "absgrad, given all else"])
def test_the_default_strategy_is_steered_to_the_budget(part, tmp_path, contender):
    write_demo_dataset(tmp_path / "demo", size=24, views=9)
    flags = import_module("benchmarking.runs").merged(
        part("contenders").CONTENDERS[contender],
        {"steps": 120, "budget": 500, "tuning": {"start_share": 0.3, "refine_every": 0.03}},
    )
    part("training").Bench(tmp_path / "demo", "cpu").train(
        flags, tmp_path / "run", part("steering").SteeredTrainer
    )
    assert 450 <= len(part("jobs").read_splats(tmp_path / "run")) <= 500  # the faint are not written


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"only": ("moon",)}, "moon"),
        ({"contenders": ("brush",)}, "brush"),
        ({"against": "no-such"}, "no-such"),
    ],
)
def test_unknown_names_are_refused(part, tmp_path, flags, cause):
    command = part("command")
    with pytest.raises(InputError, match=cause):
        command.chosen_cases(command.Options(tmp_path, tmp_path, **flags))


@pytest.mark.parametrize("contender", ["absgrad, given all else", "MCMC, given all else"])
def test_rivals_are_tuned_alike_in_the_published_protocol_and_in_its_scale_model(part, contender):
    cases, flags_of = part("cases"), part("contenders").flags_of
    (published,) = cases.published_protocol(["garden"])
    model = next(case for case in cases.all_cases() if case.length == published.length)
    assert flags_of(contender, published.flags)["tuning"] == flags_of(contender, model.flags)["tuning"]


SHIPPED_COLOUR = 200, 40, 90


def write_published(scene, factor):
    """As Mip-NeRF 360 ships: images/ and a reduced copy. This copy is plain, and a pixel larger than ours."""
    write_demo_dataset(scene, size=12 * factor, views=9)
    (scene / f"images_{factor}").mkdir()
    for photo in (scene / "images").iterdir():
        Image.new("RGB", (13, 10), SHIPPED_COLOUR).save(scene / f"images_{factor}" / photo.name)
    return scene


@pytest.mark.parametrize(("scene", "factor"), [("garden", 4), ("room", 2)])
def test_the_published_protocol_trains_and_scores_on_the_shipped_photos(part, tmp_path, scene, factor):
    write_published(tmp_path / scene, factor)
    (case,) = part("cases").published_protocol([scene])
    bench = part("training").Bench(
        part("datasets").dataset_folder(case.dataset, tmp_path, tmp_path / "made"), "cpu"
    )
    trainer, _ = bench.run(case.flags | {"steps": 2, "budget": 50}, part("training").Trainer)
    for dataset in trainer.dataset, bench.at_size(trainer.settings.max_size):  # the second is what is scored
        for index in *dataset.train, *dataset.test:
            assert np.array_equal(dataset.photo(index).rgb, np.full((10, 13, 3), SHIPPED_COLOUR))


def test_the_published_protocol_refuses_a_scene_without_the_shipped_photos(part, tmp_path):
    write_published(tmp_path / "garden", 2)
    (case,) = part("cases").published_protocol(["garden"])
    with pytest.raises(InputError, match="images_4"):
        part("datasets").dataset_folder(case.dataset, tmp_path, tmp_path / "made")


@pytest.mark.parametrize(("recipe", "factor"), [("mipnerf360-outdoor", 4), ("mipnerf360-indoor", 2)])
def test_a_recipe_of_the_protocol_reads_the_shipped_photos_and_resumes(tmp_path, recipe, factor):
    """A background is found only in those, which are plain."""
    scene, out = write_published(tmp_path / "scene", factor), tmp_path / "run"
    flags = {"dataset": scene, "out": out, "recipe": Path(recipe), "steps": 4, "budget": 50, "device": "cpu"}
    events = train(TrainConfig(**flags, save_every=2))
    next(event for event in events if event.step > 2)
    events.close()
    *_, finished = train(TrainConfig(**flags, resume=True))
    config = json.loads((out / "config.json").read_text())
    assert (config["images"], config["max_size"]) == (f"images_{factor}", 13)
    assert (tuple(config["background"]), finished.metrics["steps"]) == (SHIPPED_COLOUR, 4)


def test_the_contact_sheet_looks_from_beyond_every_photo(part, tiny_dataset):
    dataset = load_dataset(tiny_dataset)
    up, middle = up_direction(dataset.cameras), np.median(dataset.points, axis=0)
    higher, lower, farther = part("sheet").outside_cameras(dataset)
    heights = [camera.center @ up for camera in dataset.cameras]
    assert lower.center @ up < min(heights) and higher.center @ up > max(heights)
    assert np.linalg.norm(farther.center - middle) > max(
        np.linalg.norm(c.center - middle) for c in dataset.cameras
    )


def test_a_run_away_from_the_path_is_trained_and_scored_on_its_split(part, tiny_dataset):
    case = next(case for case in part("cases").all_cases() if case.regime == "away")
    bench = part("training").Bench(tiny_dataset, "cpu", case.flags)
    assert (
        bench.at_size(24).away and bench.at_size(24).test == load_dataset(tiny_dataset, hold_out="above").test
    )

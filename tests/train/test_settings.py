from dataclasses import asdict, replace
from pathlib import Path

import pytest

from splat_densify import ScoreStrategy
from splat_densify.data.capture.lenses import Lens
from splat_densify.errors import InputError
from splat_densify.train import memory
from splat_densify.train.config import TrainConfig
from splat_densify.train.settings import Settings, explain, resolve
from splat_densify.train.settings import resolving as module


def config(**flags):
    return TrainConfig(dataset=Path("in"), out=Path("out"), background="none", exposure="off", **flags)


def claiming(dataset, photos, size):
    """A dataset that claims many photos of a size. No photo is read."""
    view = dataset.views[0]
    lens = Lens("SIMPLE_PINHOLE", *size, (size[0], size[0] / 2, size[1] / 2))
    view = replace(view, lens=lens, picture=replace(view.picture, size=size))
    return replace(dataset, views=(view,) * photos, train=tuple(range(photos)), test=())


def test_automatic_choices_grow_with_the_dataset_and_stay_bounded(dataset):
    small, large, huge = (resolve(config(), claiming(dataset, n, (4000, 3000))) for n in (20, 2000, 5000))
    assert small.steps < large.steps == huge.steps
    assert small.budget < large.budget == huge.budget
    assert small.max_size < 4000
    assert resolve(config(), dataset).max_size == 32


def test_it_says_what_it_chose_and_only_that(dataset):
    asked = config(budget=123)
    settings = resolve(asked, dataset)
    (note,) = explain(asked, settings, dataset)
    assert f"--steps {settings.steps} --max-size 32" in note
    assert "--budget" not in note


def test_flags_without_effect_are_pointed_out(dataset):
    asked = config(strategy="none", alpha=2, aggregator="upgrad", steps=3)
    notes = " ".join(explain(asked, resolve(asked, dataset), dataset))
    assert "does not use --alpha" in notes
    assert "--aggregator has no effect" in notes
    assert "will not show all 7" in notes


def test_downscale_gives_the_size_of_the_benchmark_folders(dataset):
    bicycle = claiming(dataset, 2, (4946, 3286))
    camera = bicycle.with_max_size(resolve(config(downscale=4), bicycle).max_size).cameras[0]
    assert (camera.width, camera.height) == (1237, 822)
    assert resolve(config(downscale=4, max_size=100), bicycle).max_size == 100


def test_importance_masks_select_their_score(dataset):
    settings = resolve(config(importance=Path("masks")), dataset)
    assert (settings.score, settings.alpha) == ("importance", module.NAMED_SCORES["importance"].alpha)
    assert resolve(config(importance=Path("masks"), alpha=0), dataset).alpha == 0
    with pytest.raises(InputError, match="needs masks"):
        resolve(config(score="importance"), dataset)


def test_a_long_run_pools_its_views_unless_it_uses_adam(dataset):
    assert resolve(config(steps=10_000), dataset).tuning.pooled_views == 4
    assert resolve(config(steps=10_000, optimizer="adam"), dataset).tuning.pooled_views == 1


def test_baselines_run_without_the_head(dataset):
    assert not resolve(config(strategy="gsplat-mcmc"), dataset).opacity_head
    with pytest.raises(InputError, match="Leave out --opacity-head"):
        resolve(config(strategy="gsplat-default", opacity_head=True), dataset)


def test_a_budget_that_cannot_fit_is_refused_at_once(dataset, monkeypatch):
    monkeypatch.setattr(memory, "total_bytes", lambda device: 2**30)
    assert resolve(config(budget=1_000_000), dataset).budget == 1_000_000
    with pytest.raises(InputError, match="hold fewer than 1,278,264"):
        resolve(config(budget=10_000_000), dataset)


def test_stored_settings_never_fall_back_on_a_default(dataset):
    settings = resolve(config(), dataset)
    stored = asdict(settings)
    assert Settings.from_dict(stored) == settings
    for group, name in (stored, "recycle"), (stored["tuning"], "decay"):
        value = group.pop(name)
        with pytest.raises(KeyError, match=name):
            Settings.from_dict(stored)
        group[name] = value


def test_a_score_option_has_one_range_and_reaches_the_strategy(dataset):
    chosen = {"score": "none", "scaler": "log", "alpha": 2.0, "split": "classic", "recycle": 0.6}
    assert resolve(config(**chosen), dataset).score_options == chosen
    assert vars(ScoreStrategy(**chosen)).items() >= chosen.items()
    for build in (lambda: ScoreStrategy(recycle=1), config(recycle=1).completed):
        with pytest.raises(InputError, match=r"recycle is 1\.0, but it must be at least 0 and below 1"):
            build()

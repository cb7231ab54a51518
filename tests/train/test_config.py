import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from splat_densify.errors import InputError
from splat_densify.train.config import TrainConfig
from splat_densify.train.settings import resolve
from splat_densify.train.settings.tuning import Tuning, tuning_for
from tests.train.runs import PINNED, STRATEGIES, run, with_model

RECIPES = Path(__file__).parents[2] / "scenes"


def config(**flags):
    return TrainConfig(dataset=Path("in"), out=Path("out"), **flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"budget": 0}, "--budget is 0"),
        ({"budget": 10**12}, "--budget .* 50,000,000"),
        ({"steps": -5}, "--steps is -5"),
        ({"steps": 2.5}, "--steps .* whole number"),
        ({"alpha": float("nan")}, "--alpha is nan"),
        ({"sh_keep": 1.5}, "--sh-keep is 1.5"),
        ({"views_per_step": 0}, "--views-per-step is 0"),
        ({"strategy": "best"}, "--strategy .* one of score"),
        ({"resume": True, "overwrite": True}, "only one"),
        ({"recipe": Path("absent.toml")}, "absent.toml: No such file"),
    ],
)
def test_bad_values_are_named(flags, message):
    with pytest.raises(InputError, match=message):
        config(**flags).completed()


def test_values_from_python_become_plain():
    done = TrainConfig(dataset="in", out="out", budget=np.int64(5), alpha=np.float32(2)).completed()
    assert (done.out, type(done.budget), type(done.alpha)) == (Path("out"), int, float)


def test_flags_override_a_recipe_even_when_they_equal_the_default(tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        'steps = 7\nbudget = 9\nseed = 4\nmax-size = 64\nmasks = "m"\nalpha = 2\n'
        "[tuning]\ndecay = 0.5\nrate_rewind = 1"
    )
    done = config(recipe=recipe, budget=50, explicit=frozenset({"seed"}), tuning={"decay": 0.25}).completed()
    assert (done.steps, done.budget, done.seed, done.max_size, done.alpha) == (7, 50, 0, 64, 2.0)
    assert done.masks == tmp_path / "m"
    assert done.tuning == {"decay": 0.25, "rate_rewind": 1}
    assert done.completed() == done


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("steps = '300'", {"steps": 300}),
        ("steps = 3e4", {"steps": 30_000}),
        ("--sh-keep = '0.5'", {"sh_keep": 0.5}),
        ("opacity_head = 'False'", {"opacity_head": False}),
        ("model = 1", {"model": Path("1")}),
        ("model = 'sparse/1'", {"model": Path("sparse/1")}),
        ("model = 'both'", {"model": Path("recipes/both")}),
        ("masks = 'both'", {"masks": Path("recipes/both")}),
        ("masks = 2024-05-01", {"masks": Path("2024-05-01")}),
        ("masks = '~/masks'", {"masks": Path("/home/someone/masks")}),
        ("importance = '${HOME}/masks'", {"importance": Path("/home/someone/masks")}),
    ],
)
def test_a_recipe_takes_values_and_paths_as_a_shell_does(tmp_path, monkeypatch, line, expected):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/someone")
    for folder in ("recipes/both", "both", "2024-05-01"):
        Path(folder).mkdir(parents=True)
    Path("recipes/recipe.toml").write_text(line)
    assert config(recipe=Path("recipes/recipe.toml")).completed().given() == config(**expected).given()


def test_a_recipe_chooses_a_model_by_its_number(tiny, tmp_path):
    dataset = shutil.copytree(tiny, tmp_path / "dataset")
    fewer = with_model(tiny, tmp_path / "fewer", shots=lambda shots: shots[:5])
    (fewer / "sparse" / "0").rename(dataset / "sparse" / "1")
    (tmp_path / "recipe.toml").write_text("model = 1\n[tuning]\nfade = '0.25'\nrefine-stop = 0.1")
    started = run(dataset, tmp_path / "out", steps=1, recipe=tmp_path / "recipe.toml")[0]
    assert len(started.dataset.cameras) == 5
    assert started.settings.tuning.fade == 0.25
    assert started.settings.tuning.refine_stop == PINNED["refine_stop"]  # given in code, so it wins


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"steps = ", "not valid TOML"),
        (b"\xff\xfe", "not valid TOML"),
        (b"stepz = 3", "'stepz' .* Did you mean 'steps'"),
        (b"out = 'elsewhere'", "'out' is not a setting"),
        (b"steps = 'many'", "whole number"),
        (b"steps = true", "whole number"),
        (b"steps = [1]", "whole number"),
        (b"skip_missing = 2", "true or false"),
        (b"scaler = 'cubic'", "one of linear, sqrt, log"),
        (b"budget = 0", "'budget' in the recipe .* is 0"),
        (b"steps = 2.5", "whole number"),
        (b"alpha = 'nan'", "'alpha' in the recipe .* is nan"),
        (b"model = 1.10", "a path in quotes"),
        (b"strategy = score", "single quotes"),
        (rb'masks = "scan\new"', "single quotes"),
        (b"max-size = 1\nmax_size = 2", "given twice"),
        (b"tuning = 3", "must be a table"),
    ],
)
def test_a_bad_recipe_is_explained(tmp_path, text, message):
    (tmp_path / "recipe.toml").write_bytes(text)
    with pytest.raises(InputError, match=message):
        config(recipe=tmp_path / "recipe.toml").completed()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mean_rate": 1}, "Did you mean 'means_rate'"),
        ({"means_rate": -1}, "at least 0"),
        ({"start_opacity": 1}, "below 1"),
        ({"decay": 0}, "above 0"),
        ({"refine_stop": 15000}, "at most 1"),
        ({"refine_start": 0.9, "refine_stop": 0.2}, "must come before"),
    ],
)
def test_bad_tuning_is_explained(overrides, message):
    with pytest.raises(InputError, match=message):
        tuning_for("score", 1000, 320, overrides)


@pytest.mark.parametrize("steps", [1, 3000, 30_000, 10**6])
def test_tuning_passes_its_own_checks_and_strategies_share_rates_and_loss_weights(steps):
    shared = [f.name for f in fields(Tuning) if any(w in f.name for w in ("rate", "rmsprop", "weight"))]
    ours = tuning_for("score", steps, 320)
    for strategy in STRATEGIES:
        tuning = tuning_for(strategy, steps, 320)
        assert tuning_for(strategy, steps, 320, vars(tuning)) == tuning
        assert [getattr(tuning, name) for name in shared] == [getattr(ours, name) for name in shared]


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_recipe_resolves_and_changes_something(recipe, dataset):
    assert config(recipe=recipe).completed().given() != config().given()
    settings = resolve(config(recipe=recipe), dataset)
    if "standard protocol" in recipe.read_text():
        assert settings.steps == 30_000

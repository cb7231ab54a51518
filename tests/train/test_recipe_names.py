from pathlib import Path

import pytest

from splat_densify.errors import InputError
from splat_densify.train.config import TrainConfig
from splat_densify.train.config.recipe import shipped_recipes

SCENES = Path(__file__).parents[2] / "scenes"


def completed(recipe):
    return TrainConfig(dataset=Path("scene"), out=Path("out"), recipe=Path(recipe)).completed()


def test_every_recipe_works_by_name_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("web").mkdir()
    assert {*shipped_recipes()} == {path.stem for path in SCENES.glob("*.toml")}
    for name in shipped_recipes():
        assert completed(name) == completed(SCENES / f"{name}.toml")


def test_a_file_of_that_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("web").write_text("budget = 77")
    assert completed("web").budget == 77


def test_an_unknown_name_gets_the_list():
    with pytest.raises(InputError, match=r"recipe wbe: .* aerial, .* web\."):
        completed("wbe")

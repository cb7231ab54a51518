import json
import shutil
from dataclasses import field, make_dataclass

import pytest
import torch

from splat_densify.errors import InputError
from splat_densify.train.run.checkpoint import load_checkpoint
from splat_densify.train.settings import plan, upgrade
from splat_densify.train.settings import resolving as settings
from splat_densify.train.strategies import densifier
from tests.train.half_finished import BUDGET, SAVED_AT, STEPS, folder_of
from tests.train.runs import resume

FORMATS = range(1, upgrade.FORMAT + 1)
FIRST = folder_of(1)
# For each group of stored fields: its class, and the modules that look the class up.
GROUPS = {
    "options": ("DatasetOptions", [upgrade]),
    "settings": ("Settings", [upgrade, plan]),
    "tuning": ("Tuning", [upgrade, settings]),
    "strategy_fields": ("ScoreStrategy", [settings, densifier]),
}


def add_field(monkeypatch, group):
    """As a later version would: a field `added`, whose default is 7."""
    name, modules = GROUPS[group]
    base = getattr(modules[0], name)
    added = [("added", int, field(default=7))]
    grown = make_dataclass(name, added, bases=(base,), frozen=base.__dataclass_params__.frozen)
    for module in modules:
        monkeypatch.setattr(module, name, grown)


@pytest.mark.parametrize("number", FORMATS)
def test_every_field_is_in_an_old_checkpoint_or_has_an_old_value(number):
    try:
        upgrade.upgrade(torch.load(folder_of(number) / "checkpoint.pt", weights_only=True))
    except KeyError as error:
        pytest.fail(f"Give {error} an entry in OLD_VALUES, in splat_densify/train/settings/upgrade.py.")


@pytest.mark.parametrize("number", FORMATS)
def test_a_half_finished_run_of_every_format_resumes(tmp_path, number):
    folder = folder_of(number)
    assert torch.load(folder / "checkpoint.pt", weights_only=True)["format"] == number
    shutil.copy(folder / "checkpoint.pt", tmp_path)
    started, *_, finished = resume(folder / "dataset", tmp_path)
    assert started.step == SAVED_AT
    assert (finished.metrics["steps"], finished.metrics["peak_gaussians"]) == (STEPS, BUDGET)
    expected = json.loads((folder / "expected.json").read_text())
    assert finished.metrics["psnr"] == pytest.approx(expected["psnr"], abs=0.5)


@pytest.mark.parametrize("group", GROUPS)
def test_an_added_field_never_takes_its_default(monkeypatch, group):
    add_field(monkeypatch, group)
    with pytest.raises(KeyError, match="added"):
        upgrade.upgrade(torch.load(FIRST / "checkpoint.pt", weights_only=True))


@pytest.mark.parametrize("group", GROUPS)
def test_an_added_field_resumes_at_its_old_value_and_is_stored(monkeypatch, tmp_path, group):
    add_field(monkeypatch, group)
    monkeypatch.setitem(upgrade.OLD_VALUES[group], "added", 3)
    shutil.copy(FIRST / "checkpoint.pt", tmp_path)
    resume(FIRST / "dataset", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert config.get(group, config)["added"] == 3

    monkeypatch.setitem(upgrade.OLD_VALUES[group], "added", 5)  # a stored value wins
    assert upgrade._groups(load_checkpoint(tmp_path / "checkpoint.pt")["plan"])[group]["added"] == 3

    monkeypatch.undo()  # back in the version that lacks the field
    with pytest.raises(InputError, match=r"does not know: added\. Upgrade"):
        resume(FIRST / "dataset", tmp_path)


def test_a_field_that_only_a_newer_gsplat_has_needs_no_old_value():
    saved = torch.load(FIRST / "checkpoint.pt", weights_only=True)
    inherited = saved["plan"]["settings"]["strategy_fields"]
    del inherited["grow_scale2d"]
    upgrade.upgrade(saved)
    assert "grow_scale2d" not in inherited

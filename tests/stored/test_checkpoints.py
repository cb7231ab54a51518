"""Half-finished runs of the command, from every release."""

import json
import shutil

import pytest
import torch

from splat_densify.errors import InputError
from splat_densify.stored.checkpoints import ADDED, REMOVED, setting_groups
from splat_densify.train.run.checkpoint import load_checkpoint
from tests.stored.comparing import assert_holds, without
from tests.stored.host import DATASET, FILES
from tests.train.runs import resume

FIRST = FILES / "0.1.0/checkpoint.pt"
each_checkpoint = pytest.mark.parametrize(
    "path", sorted(FILES.glob("*/checkpoint*.pt")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)


def changed(folder, group, change):
    saved = torch.load(FIRST, weights_only=True)
    change(setting_groups(saved["plan"])[group])
    torch.save(saved, folder / "checkpoint.pt")
    return folder / "checkpoint.pt"


@each_checkpoint
def test_the_settings_and_the_log_arrive_whole(path):
    """A setting that is added or removed fails this, until `stored/checkpoints.py` lists it."""
    stored, loaded = torch.load(path, weights_only=True), load_checkpoint(path)
    assert_holds(loaded["journal"], stored["journal"])
    assert_holds(loaded["plan"], without(stored["plan"], "settings", "options"))
    for name, group in setting_groups(stored["plan"]).items():
        kept = without(group, "tuning", "strategy_fields", *REMOVED.get(name, ()))
        assert_holds(setting_groups(loaded["plan"])[name], ADDED[name] | kept)


@each_checkpoint
def test_the_model_and_all_that_waits_arrive_whole(path):
    old, new = torch.load(path, weights_only=True)["trainer"], load_checkpoint(path)["trainer"]
    scale, means, waiting = old["head"]["scale"], old["average"]["means"], old.get("waiting")
    assert_holds(new["params"], old["params"] | {"opacities": old["params"]["opacities"] * scale})
    assert_holds(new["engine"], {"head": old["head"], "head_optimizer": old["optimizers"]["head"]})
    assert_holds(new["densifier"], old["densifier"])
    assert bool(means) == ("average" in path.name or new["engine"]["done"] > 30)
    assert (new["engine"]["waiting"] > 0) == ("pool" in path.name) or "average" in path.name
    for name in old["params"]:
        assert_holds(new["optimizers"][name], old["optimizers"][name])
        state, logits = new["optimizers"][name]["state"][0], name == "opacities"
        if means:
            assert torch.equal(state["tail_mean"], means[name] * means["head"] if logits else means[name])
            assert set(state["tail_count"].tolist()) == {old["average"]["count"]}
        if new["engine"]["waiting"]:
            rows = state["pooled_gradient"][waiting["seen"] > 0]
            torch.testing.assert_close(rows * scale if logits else rows, waiting["grads"][name])
    for name in old.keys() & {"exposure", "poses"}:
        assert_holds(new["parts"]["modules"][name], old[name] | old["optimizers"][name]["state"][0])
        assert not means or torch.equal(new["parts"]["average"]["means"][name], means[name])


@each_checkpoint
def test_the_run_finishes_at_its_budget_and_its_quality(path, tmp_path):
    stored = torch.load(shutil.copy(path, tmp_path / "checkpoint.pt"), weights_only=True)
    settings = stored["plan"]["settings"]
    started, *_, finished = resume(DATASET, tmp_path)
    assert started.step == stored["trainer"]["updates_done"]
    assert (finished.metrics["steps"], finished.metrics["peak_gaussians"]) == (
        settings["steps"],
        settings["budget"],
    )
    # Rounds come one update later than they did, which costs the first release's 20 steps 0.3 dB.
    expected = json.loads(path.with_name("psnr.json").read_text())[path.name]
    assert finished.metrics["psnr"] == pytest.approx(expected, abs=0.4 if path == FIRST else 0.3)


@pytest.mark.parametrize(
    ("group", "name"),
    [("options", "test_every"), ("settings", "seed"), ("tuning", "decay"), ("strategy_fields", "solid")],
)
def test_a_missing_setting_never_takes_its_default(monkeypatch, tmp_path, group, name):
    monkeypatch.delitem(ADDED[group], name, raising=False)
    with pytest.raises(InputError, match=f"damaged.*{name}"):
        load_checkpoint(changed(tmp_path, group, lambda stored: stored.pop(name, None)))


@pytest.mark.parametrize("group", ADDED)
def test_an_unknown_setting_is_from_a_newer_version_unless_it_was_removed(monkeypatch, tmp_path, group):
    path = changed(tmp_path, group, lambda stored: stored.update(other=3))
    with pytest.raises(InputError, match=r"does not know: other\. Upgrade"):
        load_checkpoint(path)
    monkeypatch.setitem(REMOVED, group, (*REMOVED.get(group, ()), "other"))
    assert "other" not in setting_groups(load_checkpoint(path)["plan"])[group]


def test_a_field_that_only_a_newer_gsplat_has_may_be_missing(tmp_path):
    path = changed(tmp_path, "strategy_fields", lambda stored: stored.pop("grow_scale2d"))
    assert "grow_scale2d" not in load_checkpoint(path)["plan"]["settings"]["strategy_fields"]

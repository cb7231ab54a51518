"""Defaults that follow other fields, and fields that apply only with others."""

import copy
import pickle
import warnings
from dataclasses import asdict, dataclass, replace

import pytest
import tyro
import yaml
from gsplat.strategy import DefaultStrategy, MCMCStrategy

from splat_densify import ScoreStrategy
from tests.densify.hosts import make_model, train_step


@dataclass
class Config:
    strategy: DefaultStrategy | MCMCStrategy


def through_tyro(strategy, changes):
    flags = [
        [f"--strategy.{'' if value else 'no-'}{name}"]
        if name == "absgrad"
        else [f"--strategy.{name}={value}"]
        for name, value in changes.items()
    ]
    configs = {"default": ("", Config(strategy)), "mcmc": ("", Config(MCMCStrategy()))}
    return tyro.extras.overridable_config_cli(configs, args=sum(flags, ["default"])).strategy


def by_assignment(strategy, changes):
    for name, value in changes.items():
        setattr(strategy, name, value)
    return strategy


@pytest.mark.parametrize("change", [through_tyro, by_assignment, lambda old, new: replace(old, **new)])
@pytest.mark.parametrize(
    ("given", "changes", "expected"),
    [
        ({"budget": 9}, {"budget": None, "absgrad": False}, (0.0002, 3000)),
        ({"absgrad": False}, {"budget": 9, "absgrad": True}, (0.0008, 0)),
        ({"ranks": "sharded"}, {"ranks": "auto", "absgrad": True}, (0.0008, 3000)),
        # A number that somebody gave stays, even if it equals the old default.
        ({"budget": 9, "grow_grad2d": 8e-4, "reset_every": 0}, {"budget": None, "absgrad": False}, (8e-4, 0)),
        ({"budget": 9}, {"budget": None, "absgrad": False, "grow_grad2d": 8e-4, "reset_every": 0}, (8e-4, 0)),
    ],
)
def test_defaults_follow_the_fields_that_they_depend_on(change, given, changes, expected):
    strategy = change(ScoreStrategy(**given), changes)
    assert (strategy.grow_grad2d, strategy.reset_every) == expected
    assert strategy == ScoreStrategy(**given | changes)


@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: yaml.unsafe_load(yaml.dump(x))],
)
def test_a_copy_has_defaults_that_still_follow(clone):
    strategy = clone(ScoreStrategy(budget=9))
    assert type(clone(strategy.reset_every)) is int
    strategy.budget = None
    assert strategy.reset_every == 3000


def test_defaults_are_numbers_that_a_host_can_rescale_assign_and_store():
    strategy = ScoreStrategy()
    assert [type(asdict(strategy)[name]) for name in ("grow_grad2d", "reset_every")] == [float, int]
    assert (type(strategy.grow_grad2d), type(strategy.reset_every)) == (float, int)
    assert yaml.safe_dump([strategy.grow_grad2d, strategy.reset_every]) == "- 0.0008\n- 3000\n"
    assert ScoreStrategy(budget=9, reset_every=strategy.reset_every).reset_every == 3000
    strategy = replace(strategy, reset_every=type(strategy.reset_every)(strategy.reset_every * 0.5))
    strategy.grow_grad2d = ScoreStrategy().grow_grad2d
    strategy = replace(strategy, budget=9, absgrad=False)
    assert (strategy.grow_grad2d, strategy.reset_every) == (0.0008, 1500)


def test_shards_divide_the_threshold_once_whether_or_not_it_was_given():
    for given, expected in ({}, 0.0002), ({"grow_grad2d": 0.004}, 0.001):
        assert replace(ScoreStrategy(ranks="sharded", **given)).grow_grad2d == expected


def warnings_of_a_run(**fields):
    strategy, model = ScoreStrategy(budget=9, **fields), make_model(4)
    state = strategy.initialize_state()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in (600, 601):
            train_step(strategy, model, state, step, 1.0)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("name", "value", "switch"),
    [
        ("revised_opacity", True, {"split": "classic"}),
        ("grow_scale3d", 0.02, {"split": "classic"}),
        ("prune_scale3d", 0.5, {"reset_every": 3000}),
        ("pause_refine_after_reset", 100, {"reset_every": 3000}),
        ("grow_scale2d", 0.1, {"refine_scale2d_stop_iter": 4000}),
    ],
)
def test_a_field_that_would_do_nothing_is_named_once_with_its_switch(name, value, switch):
    (message,) = warnings_of_a_run(**{name: value})
    assert f"ignores {name}={value}" in message
    assert next(iter(switch)) in message
    assert warnings_of_a_run(**{name: value}, **switch) == []
    assert warnings_of_a_run(**{name: getattr(DefaultStrategy, name)}) == []

"""Defaults that follow other fields, and fields that apply only with others."""

import copy
import math
import pickle
import warnings
from dataclasses import asdict, dataclass, replace

import numpy as np
import pytest
import tyro
import yaml
from gsplat.strategy import DefaultStrategy, MCMCStrategy

from splat_densify import ScoreStrategy
from splat_densify.densify.policy import policy_of
from tests.densify.hosts import make_model, train_step


@dataclass
class Config:
    strategy: DefaultStrategy | MCMCStrategy


def in_effect(strategy):
    policy = policy_of(strategy, 0)
    return policy.grow_grad2d, policy.schedule.reset_every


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
    assert in_effect(strategy) == expected
    assert strategy == ScoreStrategy(**given | changes)


@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        lambda x: ScoreStrategy(**yaml.safe_load(yaml.safe_dump(asdict(x)))),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: yaml.unsafe_load(yaml.dump(x)),
    ],
)
def test_a_copy_has_defaults_that_still_follow(clone):
    strategy = clone(ScoreStrategy(budget=9))
    strategy.budget = None
    assert in_effect(strategy) == (0.0008, 3000)


@pytest.mark.parametrize(
    ("given", "expected"), [({}, 750), ({"budget": 9}, 0), ({"budget": 9, "reset_every": 3000}, 750)]
)
def test_the_reset_can_be_rescaled_as_gsplats_trainer_does(given, expected):
    strategy = through_tyro(ScoreStrategy(), given)
    strategy.reset_every = int(strategy.reset_every * 0.25)
    assert in_effect(strategy)[1] == expected


def test_fields_become_plain_and_gsplats_own_keep_their_freedom():
    strategy = ScoreStrategy(budget=1e6, recycle=np.float32(0.25), grow_scale2d=math.inf, reset_every=None)
    assert yaml.safe_dump([strategy.budget, strategy.recycle]) == "- 1000000\n- 0.25\n"
    assert strategy.reset_every == ScoreStrategy.reset_every


def test_shards_divide_the_threshold_once_whether_or_not_it_was_given():
    for given, expected in ({}, 0.0002), ({"grow_grad2d": 0.004}, 0.001):
        assert in_effect(replace(ScoreStrategy(ranks="sharded", **given)))[0] == expected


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

"""A program or a command line that was written for a released version keeps working."""

import json
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import pytest

from splat_densify import __version__
from splat_densify.moved import MOVED
from tests.interface import command, members, nerfstudio_flags, parameters

RELEASES = sorted(Path(__file__).with_name("released").glob("*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def accepts_old_calls(old, new):
    def names(text):
        return text.replace("=", "").replace("*", "").split()

    def required(text):
        return {word for word in text.split() if word[-1] not in "=*"}

    before, now = (names(text.partition("*")[0]) for text in (old, new))
    return now[: len(before)] == before and {*names(old)} <= {*names(new)} and required(new) <= required(old)


def test_the_releases_are_recorded_and_the_version_has_moved_on():
    versions = [path.stem for path in RELEASES]
    assert {"0.1.0", "0.2.0"} <= set(versions)
    assert __version__ not in versions


@pytest.mark.parametrize(
    ("new", "works"),
    [
        ("a b= * c=", True),
        ("a= b= d= c= * e=", True),
        ("a d= b= * c=", False),
        ("a * b= c=", False),
        ("a b * c=", False),
        ("a b= * c= d", False),
        ("a b=", False),
    ],
)
def test_the_rule_for_signatures(new, works):
    assert accepts_old_calls("a b= * c=", new) == works


def test_functions_and_classes_take_the_same_arguments(released):
    now = {name: parameters(resolve_name(name)) for name in released["signatures"]}
    old = released["signatures"]
    assert {name: (old[name], now[name]) for name in old if not accepts_old_calls(old[name], now[name])} == {}


def test_classes_keep_their_members(released):
    lost = []
    for name, old in released["members"].items():
        cls = resolve_name(name)
        lost += [f"{name}.{member}" for member in {*old} - {*members(cls), *dir(cls)}]
    assert lost == []


def test_commands_keep_their_arguments_flags_and_choices(released):
    for name, old in released["commands"].items():
        now = command(name)
        assert now["positional"] == old["positional"], name
        for flag, choices in old["flags"].items():
            assert flag in now["flags"], f"{name} {flag}"
            assert not now["flags"][flag] or {*choices} <= {*now["flags"][flag]}, f"{name} {flag}"


def test_nerfstudio_keeps_its_flags_and_choices(released):
    now = nerfstudio_flags()
    for flag, choices in released.get("nerfstudio", {}).items():
        assert flag in now and {*choices} <= {*now[flag]}, flag


def test_every_module_can_still_be_found(released):
    assert [name for name in released.get("modules", ()) if find_spec(name) is None] == []


@pytest.mark.parametrize("old", [name for name in MOVED if "triton" not in name])
def test_an_old_path_gives_the_module_itself(old):
    assert import_module(f"splat_densify.{old}") is import_module(f"splat_densify.{MOVED[old]}")

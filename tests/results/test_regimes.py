"""The benchmark of the four regimes: its cases, what it keeps, and the count of its steered rival."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

from splat_densify.data.demo import write_demo_dataset
from splat_densify.errors import InputError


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

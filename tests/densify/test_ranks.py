"""Two real processes over gloo, against one process that does the same work."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from gsplat.strategy.ops import duplicate

from splat_densify import ScoreStrategy
from tests.densify.hosts import (
    HEIGHT,
    WIDTH,
    descendants,
    for_gsplat,
    make_model,
    noise,
    same,
    snapshot,
    train_step,
)

FIELDS = {"refine_start_iter": 0, "refine_every": 2, "refine_stop_iter": 3, "recycle": 0.2, "absgrad": True}
FIELDS["sampling"] = 0  # each shard draws its own numbers
SHELL = {"backdrop": 0.1, "refine_stop_iter": 5}
SHARDS = (slice(0, 25), slice(25, 60))


def sharded(rows, budget, transparent=slice(0), step=2, **fields):
    """The second shard has the larger gradients and scores, so local decisions would not be global ones."""
    whole, strategy = (
        make_model(60),
        ScoreStrategy(budget=budget, score="sensitivity", alpha=2, **FIELDS | fields),
    )
    whole[0]["opacities"].data[transparent] = -12
    gradient, sensitivity = (noise(whole, seed) * torch.linspace(1, 3, 60) for seed in (1, 2))
    params = torch.nn.ParameterDict(
        {
            name: torch.nn.Parameter(param[rows].clone(), param.requires_grad)
            for name, param in whole[0].items()
        }
    )
    model = params, {name: torch.optim.Adam([params[name]]) for name in whole[1]}
    strategy.check_sanity(*model)
    state = strategy.initialize_state()
    train_step(strategy, model, state, step, gradient[rows], sensitivity[rows], absgrad=strategy.absgrad)
    factors = state["last_round"]["threshold"] / strategy._threshold
    return {
        "absgrad": strategy.absgrad,
        "shell": params["means"].detach()[state["unseen"] > 0],
        "rows": torch.tensor(descendants(model, 60)),
        "factors": torch.zeros(60).index_put((params["ids"].long(),), factors),
    }


def replicated(views, resume=False, drift=0.0):
    """No check_sanity, as in nerfstudio. Only view 1 has a mask."""
    fields = {**FIELDS, "refine_stop_iter": 5, "grow_scale3d": 0.035, "refine_scale2d_stop_iter": 9}
    strategy, model = ScoreStrategy(budget=90, score="importance", split="classic", **fields), make_model(60)

    def new_state():
        return strategy.initialize_state(
            blend_weights=lambda *_: noise(model, 0)[:, None] ** torch.arange(2, 0, -1)
        )

    state = {**new_state(), "seed": views[0]}  # hosts seed each rank differently
    for step in range(1, 5):
        gradient, sensitivity = (
            torch.stack([noise(model, n + 10 * step + v) for v in views]) for n in (0, 5)
        )
        mask = torch.ones(len(views), HEIGHT, WIDTH) if 1 in views else None
        train_step(
            strategy, model, state, step, gradient, sensitivity, (gradient * 3.5).int(), pixel_map=mask
        )
        if step == 3:
            model[0]["opacities"].data[:5] -= drift
        if step == 3 and resume:
            strategy.sync_ranks(model[0], state)
            saved = [strategy.state_dict(state)]
            dist.broadcast_object_list(saved, 0)
            state = new_state()
            strategy.load_state_dict(state, saved[0])
    return {"absgrad": strategy.absgrad, "model": snapshot(model)}


def edited(rank):
    """After the rounds, only the first shard gains rows, once through `insert` and once by itself."""
    strategy, model = ScoreStrategy(budget=50, max_steps=12, **FIELDS), make_model(20, seed=rank)
    strategy.check_sanity(*model)
    state, frozen = strategy.initialize_state(), torch.arange(20) < 10 * rank
    before = model[0]["means"].detach()[frozen]
    strategy.freeze(*model, state, frozen)
    for step in range(11):
        if step == 4:
            strategy.insert(
                *model, state, {k: v[: 30 - 30 * rank] for k, v in snapshot(make_model(30)).items()}
            )
            strategy.remove(*model, state, torch.arange(len(model[0]["means"])) == 15)
        if step == 9 and rank == 0:
            duplicate(*for_gsplat(model), state, torch.ones(len(model[0]["means"]), dtype=torch.bool))
            model[0]["ids"].requires_grad_(False)
        train_step(strategy, model, state, step, noise(model, step), absgrad=False)
    return len(model[0]["means"]), torch.equal(model[0]["means"][state["frozen"] > 0], before)


def work(rank, folder):
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", store, timedelta(seconds=60), world_size=2, rank=rank)
    results = {budget: sharded(SHARDS[rank], budget) for budget in (70, 500)}
    results["shell"] = sharded(SHARDS[rank], 1000, **SHELL)["shell"]
    results["transparent"] = sharded(SHARDS[rank], 70, SHARDS[0])["rows"]
    results["recycled"] = sharded(SHARDS[rank], 70, recycle=0.99)["rows"]
    results["thinned"] = sharded(SHARDS[rank], 30)["rows"]
    results["shrunk"] = sharded(SHARDS[rank], 30, trained=True)["rows"]
    results["edited"] = edited(rank)
    results["replicated"] = replicated([rank])
    results["resumed"] = replicated([rank], resume=True)
    results["drifted"] = replicated([rank], drift=20.0 * rank)
    checked = ScoreStrategy(absgrad=True)
    checked.check_sanity(*make_model(9))
    results["absgrad of checked replicas"] = checked.absgrad
    if rank == 0:  # a collective call would hang here
        alone, model = ScoreStrategy(budget=12, ranks="independent", **FIELDS), make_model(9)
        train_step(alone, model, alone.initialize_state(), 2, 1.0)
        results["independent"] = len(model[0]["means"])
    torch.save(results, folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command, root = [sys.executable, "-m", "tests.densify.test_ranks", folder], Path(__file__).parents[2]
    processes = [subprocess.Popen([*command, str(rank)], cwd=root, env=environment) for rank in range(2)]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def test_shards_share_one_budget_ranking_and_score_maximum(ranks):
    expected, shards = sharded(slice(None), 70), [rank[70] for rank in ranks]
    assert expected["rows"].sum() == 70
    assert torch.equal(sum(shard["rows"] for shard in shards), expected["rows"])
    torch.testing.assert_close(sum(shard["factors"] for shard in shards), expected["factors"])


def test_shards_land_on_a_distant_budget_and_shrink_to_one_that_they_pass_together(ranks):
    assert sum(rank[500]["rows"].sum() for rank in ranks) == 500
    expected = sharded(slice(None), 30, trained=True)["rows"]
    assert expected.sum() == 30
    assert torch.equal(sum(rank["shrunk"] for rank in ranks), expected)


def test_shards_thin_a_start_that_passes_the_budget_only_together(ranks):
    assert sum(rank["thinned"].sum() for rank in ranks) == 30


def test_each_shard_keeps_a_tenth_and_together_they_end_on_the_budget(ranks):
    assert ranks[0]["transparent"].count_nonzero() == 3
    assert [int(rank["recycled"].count_nonzero()) for rank in ranks] == [3, 4]
    assert all(sum(rank[run].sum() for rank in ranks) == 70 for run in ("transparent", "recycled"))


def test_shards_make_one_backdrop_together(ranks):
    expected = sharded(slice(None), 1000, **SHELL)["shell"]
    assert len(expected) == 100
    torch.testing.assert_close(torch.cat([rank["shell"] for rank in ranks]), expected)


def test_shards_that_the_host_edits_unevenly_end_on_the_budget_with_their_frozen_rows(ranks):
    counts, kept = zip(*(rank["edited"] for rank in ranks), strict=True)
    assert sum(counts) == 50 and all(kept)


def test_only_shards_give_up_absgrad(ranks):
    for rank in ranks:
        assert not rank[70]["absgrad"]
        assert rank["replicated"]["absgrad"]
        assert rank["absgrad of checked replicas"]
    assert not ScoreStrategy(ranks="sharded", absgrad=True).absgrad


@pytest.mark.parametrize("run", ["replicated", "resumed"])
def test_replicas_match_one_process_with_the_same_views(ranks, run):
    expected = replicated([0, 1])["model"]
    assert len(expected["means"]) == 90
    assert all(same(rank[run]["model"], expected) for rank in ranks)


def test_replicas_that_have_drifted_still_keep_the_same_rows(ranks):
    first, second = (rank["drifted"]["model"] for rank in ranks)
    assert not torch.equal(first["opacities"], second["opacities"])
    assert torch.equal(first["ids"], second["ids"])


def test_an_independent_rank_works_alone(ranks):
    assert ranks[0]["independent"] == 12


if __name__ == "__main__":
    work(int(sys.argv[2]), Path(sys.argv[1]))

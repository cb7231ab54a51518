"""`insert`, `remove` and `freeze`, with a host's own optimisers."""

from functools import partial

import pytest
import torch

from splat_densify import ScalarScale, ScoreStrategy
from splat_densify.errors import InputError
from tests.densify.hosts import Scene, make_model, noise, render, same, snapshot, train_step

ROUNDS = {"refine_start_iter": 0, "refine_every": 2, "refine_stop_iter": 9}


def started(count=20, device="cpu", optimizer=torch.optim.Adam, head=None, **fields):
    strategy, model = ScoreStrategy(**ROUNDS | fields), make_model(count, device, optimizer=optimizer)
    state = strategy.initialize_state(opacity_head=head)
    train_step(strategy, model, state, 0, 1.0)
    return strategy, model, state


def rows_of(model, which):
    return {name: values[which] for name, values in snapshot(model).items()}


def test_inserted_rows_come_last_and_start_afresh(device):
    (strategy, model, state), scene = started(device=device), Scene(20, device)
    state["labels"] = torch.ones(20, device=device)
    before, rows = snapshot(model), snapshot(make_model(3, seed=1))
    strategy.insert(*model, state, rows, scene)
    assert same(snapshot(model), {name: torch.cat([before[name], rows[name].to(device)]) for name in before})
    moments = model[1]["means"].state[model[0]["means"]]["exp_avg"]
    for column in moments[:, 0], state["count"], state["labels"]:
        assert (column != 0).tolist() == [True] * 20 + [False] * 3
    assert len(scene.ids) == 23


def test_removed_rows_leave_the_others_in_order(device):
    (strategy, model, state), scene = started(device=device), Scene(20, device)
    strategy.remove(*model, state, torch.arange(20) % 2 == 0, scene)
    assert model[0]["ids"].tolist() == scene.ids.tolist() == list(range(1, 20, 2))
    assert len(state["count"]) == len(model[1]["sh0"].state[model[0]["sh0"]]["exp_avg"]) == 10


@pytest.mark.parametrize("packed", [False, True])
def test_a_rendering_from_before_an_edit_is_not_counted(packed):
    strategy, model, state = started()
    info, loss = render(model[0], 1.0, packed=packed)
    strategy.step_pre_backward(*model, state, 1, info)
    loss.backward()
    strategy.remove(*model, state, torch.arange(20) < 5)
    strategy.step_post_backward(*model, state, 1, info)
    assert state["count"].tolist() == [1] * 15


def test_rows_inserted_ahead_of_the_pace_are_not_recycled_away():
    strategy, model, state = started(budget=1000, refine_stop_iter=1000, backdrop=0)
    train_step(strategy, model, state, 2, noise(model, 0))
    strategy.insert(*model, state, snapshot(make_model(500)))
    count = len(model[0]["means"])
    train_step(strategy, model, state, 4, noise(model, 1))
    assert state["last_round"]["recycled"] > 0 and len(model[0]["means"]) == count


@pytest.mark.parametrize(
    "fields",
    [
        {"budget": 2000, "fade": 0.5, "recycle": 0.5},
        {"budget": 12, "trained": True},
        {"budget": 12},
        {"grow_grad2d": 0, "split": "classic", "reset_every": 3, "refine_scale2d_stop_iter": 9},
    ],
    ids=["growing", "shrinking", "above the budget", "no budget"],
)
def test_no_round_touches_a_frozen_row(fields, device):
    strategy, model = ScoreStrategy(**ROUNDS | fields), make_model(20, device)
    state, frozen = strategy.initialize_state(), torch.arange(20) % 2 == 0
    model[0]["opacities"].data[0] = -20
    before = rows_of(model, frozen)
    strategy.freeze(*model, state, frozen)
    for step in range(9):
        train_step(strategy, model, state, step, noise(model, step), radii=2)
    assert same(rows_of(model, model[0]["ids"] % 2 == 0), before)
    assert len(model[0]["means"]) == fields.get("budget", len(model[0]["means"])) != 20


@pytest.mark.parametrize(
    "optimizer", [partial(torch.optim.AdamW, weight_decay=0.5), partial(torch.optim.SGD, momentum=0.9)]
)
def test_no_optimiser_moves_a_frozen_row_until_the_thaw_even_after_resuming(optimizer, device):
    strategy, model, state = started(device=device, optimizer=optimizer)
    frozen = torch.arange(20) < 7
    strategy.freeze(*model, state, frozen)
    saved, state = strategy.state_dict(state), strategy.initialize_state()
    strategy.load_state_dict(state, saved)

    def moved():
        before = snapshot(model)
        train_step(strategy, model, state, 1, 1.0)
        model[0]["means"].grad = torch.ones_like(model[0]["means"])
        model[1]["means"].param_groups[0]["lr"] = 0.1
        model[1]["means"].step()
        return (model[0]["means"] != before["means"]).any(1).tolist()

    assert moved() == (~frozen).tolist()
    strategy.freeze(*model, state, None)
    assert all(moved())


def test_a_sparse_gradient_moves_no_frozen_row():
    params, optimizers = make_model(4)
    optimizers["means"], strategy = torch.optim.SparseAdam([params["means"]]), ScoreStrategy()
    strategy.freeze(params, optimizers, strategy.initialize_state(), torch.arange(4) < 2)
    before, params["means"].grad = params["means"].detach().clone(), torch.ones(4, 3).to_sparse(1)
    optimizers["means"].step()
    assert (params["means"] != before).any(1).tolist() == [False, False, True, True]


def test_a_hosts_own_head_rests_while_rows_are_frozen():
    head = ScalarScale()
    strategy, model, state = started(head=head)
    strategy.freeze(*model, state, torch.arange(20) < 7)
    assert not head.scale.requires_grad
    strategy.freeze(*model, state, None)
    assert head.scale.requires_grad


@pytest.mark.parametrize(
    ("call", "argument", "message"),
    [
        ("insert", lambda rows: {"means": rows["means"]}, "got none for .*sh0"),
        ("insert", lambda rows: rows | {"colour": rows["sh0"]}, "got rows for colour"),
        ("insert", lambda rows: rows | {"sh0": rows["sh0"][:, 0]}, r"'sh0' of shape \(20, 3\)"),
        ("insert", lambda rows: rows | {"scales": rows["scales"].log()}, "'scales' with values that are NaN"),
        ("remove", lambda rows: rows["ids"] >= 0, "without a Gaussian"),
        ("remove", lambda rows: rows["ids"].long(), "20 bools"),
        ("freeze", lambda rows: rows["ids"][:3] > 0, "20 bools"),
        ("freeze", lambda rows: rows["ids"] > 0, "19 Gaussians are frozen, but the budget is 15"),
    ],
)
def test_a_refused_edit_names_its_cause_and_changes_nothing(call, argument, message):
    strategy, model, state = started(budget=15, trained=True)
    before = snapshot(model)
    with pytest.raises(InputError, match=message):
        getattr(strategy, call)(*model, state, argument(before))
    assert same(snapshot(model), before) and state.get("frozen") is None


def test_a_rendering_without_a_screen_gradient_names_3dgut():
    strategy, model, state = started()
    info, _ = render(model[0], 1.0, absgrad=False)
    with pytest.raises(InputError, match="3DGUT"):
        strategy.step_pre_backward(*model, state, 1, info | {"means2d": info["means2d"].detach()})
    strategy.step_pre_backward(*model, state, 1, info)
    with pytest.raises(InputError, match="3DGUT"):
        strategy.step_post_backward(*model, state, 1, info)

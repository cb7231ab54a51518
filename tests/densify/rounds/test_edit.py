import pytest
import torch
from gsplat.strategy import ops
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from splat_densify import RMSprop, ScoreStrategy
from splat_densify.densify.rows.edit import Children, Edit, apply
from tests.densify.hosts import EVERY_STEP, Scene, for_gsplat, make_model, noise, one_round

fates = st.lists(st.sampled_from("krcs"), min_size=1, max_size=12).map(lambda rest: ["s", *rest])


def masks(fate):
    return (torch.tensor([letter == wanted for letter in fate]) for wanted in "rcs")


@settings(max_examples=30)
@given(fates)
def test_one_edit_equals_gsplats_three_operations(fate):
    removed, cloned, split = masks(fate)
    ours, theirs = make_model(len(fate)), for_gsplat(make_model(len(fate)))
    our_state, their_state = ({"mine": torch.arange(len(fate)), "scene_scale": 1.0} for _ in range(2))
    apply(Edit(removed, cloned, split, Children({}, [])), *ours, our_state)
    ops.remove(*theirs, their_state, removed)
    ops.duplicate(*theirs, their_state, cloned[~removed])
    ops.split(*theirs, their_state, torch.cat([split[~removed], ~cloned[cloned]]))

    assert torch.equal(our_state["mine"], their_state["mine"])
    for name, param in ours[0].items():
        unsplit = slice(-2 * int(split.sum()) if name in ("means", "scales", "opacities") else None)
        assert param.shape == theirs[0][name].shape
        assert param.requires_grad == (name != "ids")
        assert torch.equal(param[unsplit], theirs[0][name][unsplit])
    for name, optimizer in ours[1].items():
        assert optimizer.param_groups[0]["params"][0] is ours[0][name]
        assert len(optimizer.state) == 1
        torch.testing.assert_close(optimizer.state[ours[0][name]], theirs[1][name].state[theirs[0][name]])


@settings(max_examples=30)
@given(fates, st.sampled_from([[], [1], [2], [2, 4, 3]]))
def test_a_scenes_own_rows_stay_aligned(fate, passes):
    removed, cloned, split = masks(fate)
    model, scene = make_model(len(fate)), Scene(len(fate))
    apply(Edit(removed, cloned, split, Children({}, passes)), *model, {}, scene)
    assert len(scene.ids) == len(fate) - fate.count("r") + fate.count("c") + fate.count("s") + sum(passes)
    assert scene.ids.tolist() == model[0]["ids"].tolist()


def test_a_round_without_changes_keeps_the_parameters():
    model = make_model(10)
    before = model[0]["means"]
    one_round(ScoreStrategy(budget=10, recycle=0, **EVERY_STEP), model, 1.0)
    assert model[0]["means"] is before


def test_rmsprop_restarts_new_rows_and_steps_on():
    model = make_model(4, optimizer=lambda params, lr: RMSprop(params, lr, momentum=0.5, warmup=0.4))
    one_round(
        ScoreStrategy(budget=5, recycle=0, split="long-axis", **EVERY_STEP), model, [1.0, 1.0, 9.0, 1.0]
    )
    means, optimizer = model[0]["means"], model[1]["means"]
    rows = [value for value in optimizer.state[means].values() if torch.is_tensor(value) and value.dim()]
    assert len(rows) >= 2
    assert all(value[:3].all() and not value[3:].any() for value in rows)
    before, means.grad = means.detach().clone(), torch.ones_like(means)
    optimizer.step()
    assert (means < before).all()


def test_one_optimiser_may_hold_all_parameters():
    params, _ = make_model(4)
    names = [name for name in params if name != "ids"]
    shared = torch.optim.Adam([{"params": [params[name]]} for name in names])
    one_round(ScoreStrategy(budget=6, **EVERY_STEP), (params, dict.fromkeys(names, shared)), 1.0)
    assert all(
        group["params"][0] is params[name] for name, group in zip(names, shared.param_groups, strict=True)
    )


@pytest.mark.parametrize("fields", [{}, {"split": "classic", "grow_scale3d": 0.035}])
def test_a_round_allocates_each_tensor_once_and_never_above_the_budget(fields):
    class Allocations(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            fresh = not op.is_view and not op._schema.is_mutable
            if fresh and torch.is_tensor(result) and result.shape[1:] == (1, 3) and len(result) >= 100:
                lengths.append(len(result))
            return result

    model, lengths = make_model(100), []
    strategy = ScoreStrategy(budget=120, recycle=0.1, **fields, **EVERY_STEP)
    with Allocations():
        one_round(strategy, model, noise(model, 0))
    assert lengths == [120] * 3  # sh0 and Adam's two moments of it

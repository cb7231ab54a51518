import math

import pytest
import torch
from gsplat.utils import normalized_quat_to_rotmat

from splat_densify import ScalarScale, ScoreStrategy
from tests.densify.hosts import EVERY_STEP, HEIGHT, WIDTH, Scene, make_model, noise, render, train_step

FIELDS = {**EVERY_STEP, "refine_stop_iter": 4, "budget": 1000, "backdrop": 0.1, "recycle": 0, "solid": False}


def far(model):
    return model[0]["means"].norm(dim=1) > 25


@pytest.mark.parametrize("opacity_shape", [(), (1,)])
def test_the_first_round_adds_a_faint_dark_shell_that_faces_the_scene(opacity_shape, device):
    strategy, head = ScoreStrategy(**FIELDS), ScalarScale(0.5).to(device)
    model, scene = make_model(300, device, opacity_shape=opacity_shape), Scene(300)
    model[0]["opacities"].data[:3] = -99
    centre = model[0]["means"][3:].median(0).values
    state = strategy.initialize_state(10.0, opacity_head=head)
    hook = {"scene": scene} if device == "cpu" else None
    with torch.device("meta"):
        train_step(strategy, model, state, 1, noise(model, 1), head=head, hook=hook)
    shell = {name: param.detach()[far(model)] for name, param in model[0].items()}
    directions = (shell["means"] - centre) / 30
    assert directions.norm(dim=1).tolist() == pytest.approx([1] * 100)
    assert torch.pdist(directions).min() > 0.8 * math.sqrt(4 * math.pi / 100)
    torch.testing.assert_close(normalized_quat_to_rotmat(shell["quats"])[..., 2], directions)
    assert head(shell["opacities"]).sigmoid().flatten().tolist() == pytest.approx([0.1] * 100)
    assert (0.5 + 0.28209479 * shell["sh0"]).flatten().tolist() == pytest.approx([0.1] * 300, abs=1e-6)
    assert not model[1]["means"].state[model[0]["means"]]["exp_avg"][far(model)].any()
    assert hook is None or scene.ids[state["backdrop"] == 0].equal(
        model[0]["ids"].long()[state["backdrop"] == 0]
    )
    assert not model[0]["ids"][state["backdrop"] > 0].any()  # it inherits no label


def test_the_last_round_takes_back_only_the_part_of_the_shell_that_was_never_seen():
    strategy, model = ScoreStrategy(**FIELDS), make_model(300)
    state = strategy.initialize_state(10.0)
    train_step(strategy, model, state, 1, 1.0, None, model[0]["ids"] > 0)
    for step, shown in (2, 0), (3, math.inf):  # the upper half is seen once; Gaussian 0 never is
        near = ~far(model) & (model[0]["ids"] > 0)
        upper = far(model) & (model[0]["means"][:, 2] > shown)
        train_step(strategy, model, state, step, near, None, near | upper)
        assert far(model).sum() == (100 if step == 2 else 50)
    assert (model[0]["ids"][~far(model)] == 0).sum() == 1
    assert len(model[0]["means"]) == 1000


@pytest.mark.parametrize(
    ("fields", "step"),
    [
        ({"budget": None}, 1),
        ({"backdrop": 0}, 1),
        ({"backdrop": 0.05}, 1),  # too few to cover a sphere
        ({"budget": 340, "backdrop": 0.9}, 1),  # no room
        ({"refine_stop_iter": 2}, 1),  # no later round
        ({}, 2),  # a host that resumes without the strategy's state
    ],
)
def test_no_shell(fields, step):
    strategy, model = ScoreStrategy(**FIELDS | fields), make_model(300)
    train_step(strategy, model, strategy.initialize_state(10.0), step, 1.0)
    assert not far(model).any()


@pytest.mark.parametrize(("budget", "kept"), [(4, [1, 1 - 0.5 * 0.25 / 0.4, 0.5, 0.5]), (None, [1, 1, 1, 1])])
def test_opacity_fades_with_size_on_screen(budget, kept, device):
    strategy = ScoreStrategy(**FIELDS | {"budget": budget, "fade": 0.5})
    model, head = make_model(4, device), ScalarScale(2.0).to(device)
    model[0]["opacities"].data[3] = 50
    before = head(model[0]["opacities"]).sigmoid().detach()
    state = strategy.initialize_state(opacity_head=head)
    # The largest radius of a round counts, and the next round starts afresh.
    for step, radii in (1, [[0, 16, 99, 99], [0, 8, 0, 0]]), (2, 0):
        train_step(strategy, model, state, step, torch.zeros(2, 4), None, radii, head=head)
    assert (head(model[0]["opacities"]).sigmoid() / before).tolist() == pytest.approx(kept)


@pytest.mark.parametrize("resumed_without_state", [False, True])
@pytest.mark.parametrize("prune_opa", [0.005, 0.1, 0.3])  # nerfstudio's is 0.1
def test_a_host_that_resets_opacity_keeps_the_shell_and_prunes_the_other_giants(
    prune_opa, resumed_without_state
):
    fields = {"refine_stop_iter": 9, "reset_every": 2, "refine_scale2d_stop_iter": 9, "grow_scale2d": 9}
    strategy, model = ScoreStrategy(**FIELDS | fields, prune_opa=prune_opa), make_model(300)
    state = strategy.initialize_state(10.0)
    for step in (1, 2, 3, 4):
        if step == 3:
            model[0]["scales"].data[model[0]["ids"] == 7] = 2
            state = strategy.initialize_state(10.0) if resumed_without_state else state
        train_step(strategy, model, state, step, ~far(model), None, 1 + 50 * far(model))
        if step % 2 == 0:
            model[0]["opacities"].data[~far(model)] = 2  # as training does after a reset
    assert far(model).sum() == 100
    assert not (model[0]["ids"] == 7).any()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("solid", "own_cameras"), [(True, 4), (True, 2), (False, 4)])
def test_the_shell_is_removed_behind_the_scene_and_kept_beside_it(packed, solid, own_cameras, device):
    """The scene fills a strip at the left of four images, and half of the shell is projected there too."""
    strategy = ScoreStrategy(**FIELDS | {"refine_stop_iter": 9, "solid": solid})
    model, state = make_model(300, device), strategy.initialize_state(10.0)
    train_step(strategy, model, state, 1, 1.0)
    middle = model[0]["means"][far(model), 2].mean()
    beside = far(model) & (model[0]["means"][:, 2] > middle)
    info, loss = render(model[0], torch.stack([~far(model)] * 4), packed=packed)
    info["n_cameras"] = own_cameras  # fewer on a shard
    centres = torch.stack([noise(model, 1) * WIDTH / 13 + beside * WIDTH / 2, noise(model, 2) * HEIGHT], 1)
    info["means2d"].data.copy_(centres.repeat(4, 1) if packed else centres)
    strategy.step_pre_backward(*model, state, 4, info)
    loss.backward()
    strategy.step_post_backward(*model, state, 4, info)
    heights = model[0]["means"][far(model), 2]
    assert (heights > middle).sum() == beside.sum()
    assert bool((heights < middle).any()) != solid


@pytest.mark.parametrize("trained", [False, True], ids=["resumed without its state", "a trained start"])
def test_distant_scenery_is_not_removed_as_a_backdrop_behind_the_scene(trained):
    strategy = ScoreStrategy(**FIELDS | {"refine_stop_iter": 9, "solid": True, "trained": trained})
    model, state = make_model(1000), strategy.initialize_state(10.0)
    model[0]["means"].data[:50] += 100
    train_step(strategy, model, state, 2, 1.0)
    info, loss = render(model[0], torch.ones(1, 1000))
    info["means2d"].data.copy_(torch.stack([noise(model, 1) * WIDTH, noise(model, 2) * HEIGHT], 1))
    strategy.step_pre_backward(*model, state, 4, info)
    loss.backward()
    strategy.step_post_backward(*model, state, 4, info)
    assert state["last_round"]["step"] == 4
    assert far(model).sum() == 50

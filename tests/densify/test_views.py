import pytest
import torch
from gsplat.strategy import DefaultStrategy

from splat_densify import ScoreStrategy
from tests.densify.hosts import make_model, noise, render, train_step

LATER = {"refine_start_iter": 500, "refine_scale2d_stop_iter": 100}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("absgrad", [False, True])
@pytest.mark.parametrize("cameras", [1, 3])
def test_sums_equal_default_strategys(packed, absgrad, cameras, device):
    states = []
    for kind in (DefaultStrategy, ScoreStrategy):
        strategy, model = kind(absgrad=absgrad, **LATER), make_model(40, device)
        states.append(strategy.initialize_state())
        for step in (1, 2):
            gradient = torch.stack([noise(model, step + 10 * camera) for camera in range(cameras)])
            radii = (gradient > 0.4) * (noise(model, 5 + step) * 20 + 1)
            train_step(
                strategy, model, states[-1], step, gradient, None, radii, packed, hook={"packed": packed}
            )
    for key in ("grad2d", "count", "radii"):
        assert states[0][key].any()
        torch.testing.assert_close(states[1][key], states[0][key])


@pytest.mark.parametrize("packed", [False, True])
def test_sensitivity_and_radius_are_taken_view_by_view(packed, device):
    strategy, model = ScoreStrategy(score="sensitivity", **LATER), make_model(3, device)
    state = strategy.initialize_state()
    sensitivity, radii = [[1.0, 2.0, 3.0], [-1.0, 5.0, 7.0]], [[32, 8, 0], [16, 0, 0]]
    train_step(
        strategy, model, state, 1, torch.ones(2, 3), sensitivity, radii, packed
    )  # no packed= for the hook
    assert state["sensitivity"].tolist() == pytest.approx([2, 4, 0])  # squares: signs do not cancel
    assert state["radii"].tolist() == [0.5, 0.125, 0]
    assert state["count"].tolist() == [2, 1, 0]


def test_a_gaussian_with_one_zero_radius_is_unseen_whatever_its_gradient():
    strategy, (params, optimizers) = ScoreStrategy(), make_model(3)
    state = strategy.initialize_state()
    info, loss = render(params, 1.0)
    info["radii"] = torch.tensor([[[4, 4], [4, 0], [0, 4]]], dtype=torch.int32)
    strategy.step_pre_backward(params, optimizers, state, 1, info)
    loss.backward()
    strategy.step_post_backward(params, optimizers, state, 1, info)
    assert state["count"].tolist() == [1, 0, 0]
    assert state["grad2d"].tolist() == pytest.approx([1, 0, 0])


def test_without_absgrad_plain_gradients_stand_in_at_its_scale_with_one_warning():
    strategy, model = ScoreStrategy(absgrad=True), make_model(2)
    state = strategy.initialize_state()
    with pytest.warns(UserWarning, match="absgrad=strategy.absgrad") as caught:
        for step in (1, 2):
            train_step(strategy, model, state, step, [0.5, 1.0], absgrad=False)
    assert len(caught) == 1
    assert state["grad2d"].tolist() == pytest.approx([4, 8])


@pytest.mark.parametrize("frozen", [False, True])
def test_without_an_opacity_gradient_the_screen_gradient_stands_in(frozen):
    strategy, (params, optimizers) = ScoreStrategy(score="sensitivity"), make_model(2)
    state = strategy.initialize_state()
    info, loss = render(params, [0.5, 1.0])
    opacities = info.pop("opacities")
    if frozen:
        info["opacities"] = opacities.detach()
    strategy.step_pre_backward(params, optimizers, state, 1, info)
    loss.backward()
    with pytest.warns(UserWarning, match="takes the screen gradient"):
        strategy.step_post_backward(params, optimizers, state, 1, info)
    assert state["sensitivity"].tolist() == pytest.approx([0.25, 1])


def test_a_2dgs_host_is_not_told_to_turn_absgrad_on(recwarn):
    """gsplat puts no absgrad on `gradient_2dgs`, whatever the host asks for."""
    strategy, (params, optimizers) = ScoreStrategy(key_for_gradient="gradient_2dgs"), make_model(2)
    state = strategy.initialize_state()
    info, loss = render(params, [0.5, 1.0])
    info["gradient_2dgs"] = info.pop("means2d")
    vars(info["gradient_2dgs"]).pop("absgrad", None)
    strategy.step_pre_backward(params, optimizers, state, 1, info)
    loss.backward()
    strategy.step_post_backward(params, optimizers, state, 1, info)
    assert state["grad2d"].tolist() == pytest.approx([2, 4])
    assert not recwarn

"""Single things that a host does, each with its exact result."""

import copy

import pytest
import torch
from gsplat.strategy import ops
from torch.optim import lr_scheduler

from splat_densify import ScoreStrategy
from splat_densify.errors import InputError
from splat_densify.kernels.paths import Path
from splat_densify.optim.rmsprop.plain import dense_step
from splat_densify.optim.rmsprop.seen_rows import seen_rows_step
from tests.densify.hosts import for_gsplat, render, same, snapshot
from tests.method.loop import POSES, Loop

CPU = torch.device("cpu")


def group(loop, name="means"):
    return loop.optimizers[name].param_groups[0]


def test_rows_that_stay_keep_their_mean_and_new_rows_begin_their_own():
    plain, edited = Loop(), Loop()
    for loop in plain, edited:
        loop.train(33)
    first = torch.arange(60) < 5
    ops.remove(*for_gsplat(edited.model), edited.state, first)
    ops.duplicate(*for_gsplat(edited.model), edited.state, first[:55])
    torch.testing.assert_close(edited.train(7)["scales"][:55], plain.train(7)["scales"][5:])
    assert edited.error < 1


def test_a_value_that_the_host_writes_is_not_averaged_with_the_old_one():
    loop = Loop()
    loop.train(35)
    loop.params["scales"].data[3] = -9
    assert loop.train(5)["scales"][3].tolist() == pytest.approx([-9] * 3, abs=0.3)


def test_a_longer_run_forgets_the_mean_of_the_shorter_one():
    loop = Loop()
    loop.train(36)
    loop = loop.resumed(100)
    loop.train(1)
    assert not any("tail_mean" in state for o in loop.optimizers.values() for state in o.state.values())
    loop.train(63)
    assert loop.error < 1


@pytest.mark.parametrize("optimizer", ["rmsprop", "adam"])
def test_a_scheduler_changes_nothing(optimizer):
    plain, scheduled = Loop(optimizer=optimizer), Loop(optimizer=optimizer)
    schedulers = [lr_scheduler.OneCycleLR(o, 1.0, 50) for o in scheduled.optimizers.values()]
    assert same(plain.train(40), scheduled.train(40, between=lambda: [each.step() for each in schedulers]))


def test_a_lowered_rate_holds_until_the_host_writes_the_old_one_back():
    plain, lowered = Loop(), Loop()
    old = group(lowered)["lr"]
    group(lowered)["lr"] /= 10
    for loop in plain, lowered:
        loop.train(24)
    lowered = lowered.resumed()
    assert group(lowered)["lr"] == pytest.approx(group(plain)["lr"] / 10)
    group(lowered)["lr"] = old
    for loop in plain, lowered:
        loop.train(3)
    assert group(lowered)["lr"] == group(plain)["lr"]


SCHEDULERS = {
    "exponential": lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.9),
    "one cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 1.0, 41),
    "lambda": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: step * 0.99**step),
    "cyclic": lambda optimizer: lr_scheduler.CyclicLR(optimizer, 1e-7, 1e-2, 9, cycle_momentum=False),
    "warm-up": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.LinearLR(optimizer, 0.01), lr_scheduler.ExponentialLR(optimizer, 0.9)], [5]
    ),
}


@pytest.mark.parametrize("kind", SCHEDULERS)
@pytest.mark.parametrize("first", ["hand", "scheduler"])
def test_a_rate_that_is_lowered_by_hand_holds_beside_a_scheduler(kind, first):
    plain, loop = Loop(), Loop()
    scheduler = SCHEDULERS[kind](loop.optimizers["means"])
    loop.train(15, between=scheduler.step)
    loop.train(1)
    for writer in first, "hand" if first == "scheduler" else "scheduler":
        if writer == "hand":
            group(loop)["lr"] *= 0.6
        else:
            scheduler.step()
    plain.train(22)
    for host in loop.resumed(), loop:
        host.train(5, between=scheduler.step if host is loop else None)
        host.train(1)
        assert group(host)["lr"] == pytest.approx(0.6 * group(plain)["lr"])


def test_the_rate_factor_works_beside_a_scheduler():
    plain, loop = Loop(), Loop()
    lr_scheduler.ExponentialLR(loop.optimizers["means"], 0.99)
    group(loop)["rate_factor"] = 0.25
    loop.train(1), plain.train(1)
    assert group(loop)["lr"] == group(plain)["lr"] / 4


@pytest.mark.parametrize("fused", [False, True])
def test_an_error_within_a_step_leaves_the_model_valid(fused, monkeypatch):
    def fail(*_):
        raise MemoryError

    loop = Loop(tuning={"head_start": 0.5, "head_rate": 0, "skip_unseen": fused})
    before = loop.train(3)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        for operation in seen_rows_step, dense_step:
            works = operation.path(CPU).function
            broken = Path(
                "Numba", lambda first, *rest, f=works: fail() if first.dim() == 1 else f(first, *rest)
            )
            patch.setitem(operation.paths, CPU, broken)
        loop.train(1)
    torch.testing.assert_close(loop.params["opacities"], before["opacities"])
    for optimizer in loop.optimizers.values():
        optimizer.zero_grad()
    loop.train(37)
    assert loop.error < 1 and loop.count == 60


def test_a_step_leaves_the_gradient_as_it_was():
    loop = Loop(tuning={"head_start": 0.5, "pooled_views": 4, "pool_from": 0, "refine_every": 0.2})
    for _ in range(6):
        grads = {name: torch.randn_like(loop.params[name]) for name in loop.optimizers}
        for name, grad in grads.items():
            loop.params[name].grad = grad.clone()
        for optimizer in loop.optimizers.values():
            optimizer.step()
        assert all(torch.equal(loop.params[name].grad, grad) for name, grad in grads.items())


def test_an_optimiser_that_is_never_stepped_holds_up_no_other():
    plain, loop = Loop(), Loop()
    before = snapshot(loop.model)
    loop.optimizers["quats"].step = lambda: None
    after, _ = loop.train(1), plain.train(1)
    assert torch.equal(before["quats"], after["quats"])
    torch.testing.assert_close(after["scales"], plain.params["scales"])


def test_a_backward_pass_for_the_shapes_and_one_for_the_colours_make_one_update():
    loop = Loop()
    for step in range(6):
        before = snapshot(loop.model)
        for names in ("means", "scales", "quats", "opacities"), ("sh0", "shN"):
            for name in names:
                loop.params[name].grad = torch.randn_like(loop.params[name])
            for name in names:
                loop.optimizers[name].step()
                loop.optimizers[name].zero_grad()
        assert not any(torch.equal(before[name], loop.params[name]) for name in loop.optimizers)
        assert loop.optimizers["sh0"].state_dict()["method"]["done"] == step + 1


def test_an_update_without_gradients_leaves_waiting_rows_their_due():
    """A host that calls the strategy before its optimisers makes one after each round."""

    def logits(skip_unseen):
        loop = Loop(1000, tuning={"skip_unseen": skip_unseen, "head_rate": 0, "decay": 1})
        for shown in 1.0, 0.0, 0.0, None, 1.0:
            for name in loop.optimizers:
                loop.params[name].grad = None if shown is None else torch.full_like(loop.params[name], shown)
            for optimizer in loop.optimizers.values():
                optimizer.step()
        return loop.params["opacities"]

    torch.testing.assert_close(logits(True), logits(False), atol=1e-4, rtol=1e-4)


def test_adam_follows_the_gradient_of_a_transposed_parameter():
    loop = Loop(optimizer="adam")
    loop.params["shN"] = torch.nn.Parameter(torch.zeros(40, 3, 3).transpose(1, 2))
    loop.params["shN"].grad = torch.randn_like(loop.params["shN"])
    loop.optimizers["shN"].step()
    assert torch.equal(loop.params["shN"].sign(), -loop.params["shN"].grad.sign())


def test_nerfstudios_names_and_shapes_get_the_same_fused_step():
    theirs = {"sh0": "features_dc", "shN": "features_rest"}
    plain = Loop()
    shapes = {"opacities": (40, 1), "sh0": (40, 3)}
    values = {name: plain.params[name].detach().clone() for name in plain.optimizers}
    params = {theirs.get(n, n): torch.nn.Parameter(t.view(shapes.get(n, t.shape))) for n, t in values.items()}
    optimizers = {name: torch.optim.Adam([param]) for name, param in sorted(params.items())}
    plain.method.attach(params, optimizers, ScoreStrategy(budget=60), POSES, start=False)
    for step in range(2):
        for name in values:
            plain.params[name].grad = torch.randn_like(values[name])
            plain.params[name].grad[step::3] = 0
            params[theirs.get(name, name)].grad = plain.params[name].grad.view(
                shapes.get(name, values[name].shape)
            )
        for optimizer in (*optimizers.values(), *plain.optimizers.values()):
            optimizer.step()
    assert all(torch.equal(values[name], plain.params[name]) for name in values)


@pytest.mark.parametrize("name", ["means", "opacities", "sh0"])
@pytest.mark.parametrize("how", ["lr", "rate_factor"])
def test_a_rate_of_zero_stops_drift_head_anchor_and_average(name, how):
    loop = Loop()
    before = loop.train(33)
    group(loop, name)[how] = 0
    after = loop.train(7)
    assert torch.equal(after[name], before[name]) and not torch.equal(after["shN"], before["shN"])


def test_an_overflow_of_the_constant_colour_harms_no_gaussian():
    loop, scaler = Loop(), torch.amp.GradScaler("cpu", init_scale=1.0)
    loop.train(5, scaler)
    loop.train(1, scaler, overflow=["sh0"])
    assert all(values.isfinite().all() for values in loop.train(34, scaler).values())


@pytest.mark.parametrize("optimizer", ["rmsprop", "adam"])
@pytest.mark.parametrize("at", [0, 10])
def test_the_average_is_applied_after_skipped_updates(at, optimizer):
    loop, scaler = Loop(optimizer=optimizer), torch.amp.GradScaler("cpu", init_scale=1.0)
    loop.train(at, scaler)
    loop.train(4, scaler, overflow=list(loop.optimizers))
    loop.train(33 - at, scaler)
    state = loop.optimizers["scales"].state[loop.params["scales"]]
    assert state["tail_count"].min() > 5
    mean = state["tail_mean"]  # it is kept up to date in place
    assert not torch.equal(mean, loop.params["scales"])
    assert torch.equal(loop.train(3, scaler)["scales"], mean)


def test_several_steps_for_one_update_do_not_hurry_the_schedule():
    plain, loop = Loop(), Loop()
    for step in range(12):
        info, loss = loop.forward()
        loss.backward()
        for optimizer in loop.optimizers.values() if step % 3 == 2 else ():
            optimizer.step()
        loop.strategy.step_post_backward(*loop.model, loop.state, step, info)
    plain.train(4)
    assert group(loop)["lr"] == group(plain)["lr"]


def test_without_an_average_every_update_counts():
    loop = Loop(tuning={"average_last": 0})
    before = loop.train(38)
    for _ in range(2):
        after = loop.train(1)
        assert not any(torch.equal(before[name], after[name]) for name in loop.optimizers)
        before = after


def test_rows_that_are_added_after_the_last_round_do_not_stay_above_the_budget():
    loop = Loop()
    loop.train(36)
    ops.duplicate(*for_gsplat(loop.model), loop.state, torch.ones(60, dtype=torch.bool))
    assert len(loop.train(3)["means"]) == 60


def test_a_resumed_run_keeps_its_extent():
    loop = Loop()
    loop.train(5)
    assert group(Loop(poses=POSES[:1]))["lr"] < group(Loop())["lr"] / 2
    assert group(loop.resumed(poses=POSES[:1]))["lr"] == group(loop)["lr"]


def test_float64_trains_like_float32():
    single, double = Loop(budget=40).train(2), Loop(budget=40, dtype=torch.float64)
    torch.testing.assert_close(double.train(2), single, check_dtype=False, atol=1e-3, rtol=1e-4)
    assert double.train(38)["means"].dtype == torch.float64 and double.error < 1


def test_a_closure_sees_the_folded_opacities():
    loop = Loop(tuning={"head_start": 0.5})
    logits = loop.params["opacities"]
    expected = logits.sum().item()

    def closure():
        (loss := logits.sum()).backward()
        return loss

    assert loop.optimizers["opacities"].step(closure).item() == expected
    assert logits.sum().item() < expected


def test_gaussians_that_stop_training_before_the_average_stay_as_they_are_and_the_host_is_told():
    """As under gsplat's ppisp."""
    loop = Loop()
    before = loop.train(33)
    loop.params.requires_grad_(False)
    with pytest.warns(UserWarning, match="not averaged"):
        for step in range(33, 40):
            info, _ = render(loop.params, 1.0)
            loop.strategy.step_pre_backward(*loop.model, loop.state, step, info)
            for optimizer in loop.optimizers.values():
                optimizer.step()
            loop.strategy.step_post_backward(*loop.model, loop.state, step, info)
    assert same(before, snapshot(loop.model))


def test_a_copied_optimiser_says_what_it_has_lost():
    loop = Loop()
    loop.params, loop.optimizers = copy.deepcopy(loop.model)
    with pytest.warns(UserWarning, match="lost its schedule"):
        loop.train(1)


def test_what_cannot_be_followed_is_named():
    loop = Loop()
    loop.train(1)
    loop.params["opacities"].data = loop.params["opacities"].data[:7]
    with pytest.raises(InputError, match=r"has 7 rows.*strategy\.insert"):
        loop.optimizers["opacities"].step()
    loop = Loop()
    loop.optimizers["means"].add_param_group({"params": [torch.zeros(1, requires_grad=True)]})
    with pytest.raises(InputError, match="optimiser of its own"):
        loop.optimizers["means"].step()
    loop = Loop()
    group(loop, "scales")["lr"] = float("nan")
    with pytest.raises(InputError, match="lr=nan"):
        loop.optimizers["scales"].step()
    saved = loop.optimizers["quats"].state_dict()
    with pytest.raises(InputError, match="Upgrade splat-densify"):
        loop.optimizers["quats"].load_state_dict(saved | {"method": {"format": 99}})

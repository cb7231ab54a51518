"""`Method.attach` in a loop like that of gsplat's `simple_trainer.py`."""

import io
import math

import pytest
import torch
from gsplat.strategy import MCMCStrategy

from splat_densify import ExponentialResettingLR, Method, ScalarScale, ScoreStrategy
from splat_densify.errors import InputError
from splat_densify.method import MethodTuning
from splat_densify.optim import RMSprop
from splat_densify.train.settings.tuning import tuning_for
from tests.densify.hosts import cameras, draw, make_model, same, snapshot

POSES = cameras(7, "cpu")[0].inverse().double().numpy()
pytestmark = pytest.mark.filterwarnings("ignore:Thinned")


class Host:
    def __init__(self, method, device="cpu", count=300, **options):
        self.model = self.params, self.optimizers = make_model(count, device)
        self.strategy = ScoreStrategy(budget=100)
        method.attach(*self.model, self.strategy, POSES, **options)
        self.state = self.strategy.initialize_state()
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizers["means"], 0.5)

    def train(self, steps, *step_arguments):
        for step in steps:
            info, loss = draw(self.params, first=step, absgrad=True)
            self.strategy.step_pre_backward(*self.model, self.state, step, info)
            loss.backward()
            for optimizer in self.optimizers.values():
                optimizer.step(*step_arguments)
                optimizer.zero_grad()
            self.schedule.step()
            self.strategy.step_post_backward(*self.model, self.state, step, info)


def test_the_trainer_has_the_numbers_of_a_host():
    for updates, views in [(20, 1), (1500, 1), (1000, 4), (30_000, 1)]:
        ours = vars(tuning_for("score", updates * views, 640))
        if updates * views < 2000:  # a host gains more by strides, as it has no half-size photos
            assert ours["strided_until"] == 0
            ours = ours | {"strided_until": MethodTuning.strided_until}
        assert vars(Method(updates, views).tuning).items() <= ours.items()


def test_a_host_gets_our_start_and_ends_on_the_budget_near_what_it_saved(device):
    method = Method(30)
    host = Host(method, device)
    assert len(host.params["means"]) == round(100 * method.tuning.start_share)
    assert host.params["opacities"].sigmoid().mean().item() == pytest.approx(method.tuning.start_opacity)
    assert all(isinstance(optimizer, RMSprop) for optimizer in host.optimizers.values())
    host.train(range(29), torch.ones(1, dtype=torch.bool))  # the mask of `visible_adam`
    saved = snapshot(host.model)
    host.train([29])
    assert len(saved["means"]) == 100
    assert not same(saved, snapshot(host.model))  # the last update counts, as one sample of the mean
    torch.testing.assert_close(saved, snapshot(host.model), atol=0.3, rtol=0)


def test_a_trained_start_gets_lower_rates_except_those_that_were_given():
    model, method = make_model(50), Method(3000, tuning={"sh0_rate": 0.125})
    method.attach(*model, ScoreStrategy(budget=100, trained=True), POSES)
    groups = {name: optimizer.param_groups[0] for name, optimizer in model[1].items()}
    assert groups["opacities"]["lr"] == pytest.approx(method.tuning.opacities_rate / 2)
    assert (groups["sh0"]["lr"], groups["sh0"]["warmup"]) == (0.125, 1.0)
    assert (method.sh_degree_interval, Method(3000).sh_degree_interval) == (1, 100)


def test_the_mean_colour_is_that_of_whole_updates_with_their_anchored_steps():
    def colours(average_last):
        torch.manual_seed(0)
        params, optimizers = make_model(50)
        params["shN"] = torch.nn.Parameter(torch.zeros(50, 3, 3))
        optimizers["shN"] = torch.optim.Adam([params["shN"]])
        Method(20, tuning={"average_last": average_last}).attach(params, optimizers, ScoreStrategy(), POSES)
        for _ in range(19):
            for name in "sh0", "shN":
                params[name].grad = torch.randn_like(params[name])
            for name in "sh0", "shN":
                optimizers[name].step()
                optimizers[name].zero_grad()
            yield params["sh0"].detach().clone()

    torch.testing.assert_close([*colours(0.25)][-1], torch.stack([*colours(0)][15:]).mean(0))


@pytest.mark.parametrize("sparse", [False, True])
def test_the_hosts_steps_are_those_of_an_explicit_head_schedule_and_average(sparse):
    method = Method(20, tuning={"head_rate": 0.01, "head_start": 0.8, "decay": 0.3, "average_last": 0.25})
    host, head = Host(method, count=50, start=False), ScalarScale(0.8)
    logits, target = host.params["opacities"], 30 * host.params["opacities"].detach()
    own = {"opacities": torch.nn.Parameter(head.inverse(logits)), "head": head.scale}
    optimizers = {name: method.build_optimizer(name, own, method.rate(name, 1.0)) for name in own}
    schedules = [ExponentialResettingLR(o, 0.3 ** (1 / 20), 12, rewind=0.5) for o in optimizers.values()]
    theirs, history = torch.optim.lr_scheduler.ExponentialLR(host.optimizers["opacities"], 0.5), []
    for _ in range(19):
        for folded in (logits, head(own["opacities"])):
            (folded - target).square().sum().backward()
        logits.grad = logits.grad.to_sparse() if sparse else logits.grad
        for optimizer in (*optimizers.values(), host.optimizers["opacities"]):
            optimizer.step()
            optimizer.zero_grad()
        for schedule in (*schedules, theirs):
            schedule.step()
        history.append(head(own["opacities"]).detach())
    assert abs(head.scale.item() - 0.8) > 0.02
    torch.testing.assert_close(logits, torch.stack(history[15:]).mean(0), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("stop", [9, 27])
def test_the_optimisers_state_is_enough_to_resume(stop):
    method = Method(30, tuning={"average_last": 0.3})
    whole, resumed, file = Host(method), Host(method), io.BytesIO()
    whole.train(range(stop))
    states = {name: optimizer.state_dict() for name, optimizer in whole.optimizers.items()}
    torch.save([snapshot(whole.model), states, whole.strategy.state_dict(whole.state)], file)
    values, states, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for name, value in values.items():
        resumed.params[name].data = value
    for name, optimizer in resumed.optimizers.items():
        optimizer.load_state_dict(states[name])
    resumed.strategy.load_state_dict(resumed.state, state)
    for host in (whole, resumed):
        host.train(range(stop, 30))
    assert same(snapshot(whole.model), snapshot(resumed.model))
    with pytest.raises(InputError, match="without Method"):
        resumed.optimizers["means"].load_state_dict(make_model(4)[1]["means"].state_dict())


def test_a_run_that_resumes_with_another_length_follows_the_schedule_of_that_length():
    short, resumed, long = Host(Method(10)), Host(Method(300)), Host(Method(300))
    for host, steps in ((short, 2), (long, 4)):
        host.train(range(steps))
    resumed.optimizers["means"].load_state_dict(short.optimizers["means"].state_dict())
    resumed.train(range(2, 4))
    assert resumed.optimizers["means"].param_groups[0]["lr"] == long.optimizers["means"].param_groups[0]["lr"]


def test_a_trained_model_gets_the_optimisers_and_keeps_its_gaussians():
    model = make_model(300)
    before = snapshot(model)
    Method(100).attach(*model, ScoreStrategy(budget=100, trained=True), POSES)
    assert same(snapshot(model), before) and isinstance(model[1]["means"], RMSprop)


@pytest.mark.parametrize(("spread", "extent"), [(0.0, 10 * MethodTuning.extent_min), (5.0, 5.5)])
def test_positions_step_by_the_camera_path_unless_it_is_tiny(spread, extent):
    params, optimizers = make_model(500)
    params["features"], optimizers["features"] = params.pop("sh0"), optimizers.pop("sh0")
    poses = torch.eye(4).repeat(5, 1, 1)
    poses[:, 0, 3], poses[:, 2, 3] = torch.tensor([-1, -1, 0, 1, 1]) * spread, -10
    method = Method(1000)
    method.attach(params, optimizers, ScoreStrategy(), poses)
    rates = {name: optimizer.param_groups[0]["lr"] for name, optimizer in optimizers.items()}
    assert rates["means"] == pytest.approx(method.tuning.means_rate * extent, rel=0.05)
    assert rates["features"] == 1e-6  # we have no rate for it, so the host's stays


def test_points_in_one_place_or_far_from_all_others_start_with_a_usable_size():
    params, optimizers = make_model(9)
    params["scales"].data[0], params["scales"].data[1] = -math.inf, 20
    Method(100).attach(params, optimizers, ScoreStrategy(), POSES)
    assert params["scales"].min() > -20 and params["scales"].max() < 0


def test_a_hosts_other_strategy_is_left_alone():
    model = make_model(9)
    before, optimizers = snapshot(model), dict(model[1])
    with pytest.warns(UserWarning, match="changes nothing"):
        Method(100).attach(*model, MCMCStrategy(), POSES)
    assert same(snapshot(model), before) and model[1] == optimizers


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Method(0), "updates is 0"),
        (lambda: Method(10, 1.5), "views_per_step is 1.5"),
        (lambda: Method(10, optimizer="sgd"), "one of rmsprop"),
        (lambda: Method(10, tuning={"mean_rate": 1}), "'mean_rate' is not a setting"),
        (lambda: Method(10, tuning={"means_rate": math.nan}), "finite"),
        (lambda: Method(10, tuning={"refine_stop": 15000}), "share of the run and not a step"),
        (lambda: Method(10, tuning={"start_opacity": 1}), "above 0 and below 1"),
        (lambda: MethodTuning(decay=0), "above 0"),
        (lambda: Host(Method(100, tuning={"refine_start": 0.99})), "first round would follow"),
        (lambda: Method(10).attach(*make_model(4), ScoreStrategy(), torch.eye(4)), "camera-to-world"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

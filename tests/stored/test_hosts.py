"""Half-finished runs of a host under `Method`, saved through `state_dict`."""

import json

import pytest
import torch

from splat_densify import Method, ScoreStrategy
from tests.densify.hosts import cameras, noise, render
from tests.stored.comparing import assert_holds, without
from tests.stored.host import BUDGET, FILES, STEPS, STOPS, Host


def check_arrived(saved, params, optimizers, strategy, state):
    assert_holds(dict(params), saved["params"])
    assert_holds(strategy.state_dict(state), without(saved["strategy"], "format"))
    for name, stored in saved["optimizers"].items():
        loaded, ours = optimizers[name].state_dict(), stored["method"]
        assert "square_avg" in stored["state"][0]
        assert_holds(loaded["state"], stored["state"])
        assert_holds(loaded["method"], {key: ours[key] for key in ours.keys() & {"done", "extent", "head"}})
        assert loaded["method"]["waiting"] == ("pooled_gradient" in stored["state"][0])
        if name in ours.get("average", {}).get("means", ()):
            assert torch.equal(loaded["state"][0]["tail_mean"], ours["average"]["means"][name])


@pytest.mark.parametrize("name", STOPS)
def test_a_host_of_0_3_0_finishes_at_its_budget_and_its_quality(name):
    path = FILES / f"0.3.0/host-{name}.pt"
    host = Host(torch.load(path, weights_only=True))
    check_arrived(
        torch.load(path, weights_only=True), host.params, host.optimizers, host.strategy, host.state
    )
    host.train(range(STOPS[name], STEPS))
    assert len(host.params["means"]) == BUDGET
    expected = json.loads(path.with_name("psnr.json").read_text())[path.name]
    assert host.psnr() == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(("name", "stop"), [("early", 10), ("late", 34)])
def test_a_host_of_0_2_0_finishes_at_its_budget(name, stop):
    """Its gradients were dictated, so it has no quality. "late" is within the average."""
    saved = torch.load(FILES / f"0.2.0/host-{name}.pt", weights_only=True)
    params = torch.nn.ParameterDict({key: value.clone() for key, value in saved["params"].items()})
    params["ids"].requires_grad_(False)
    optimizers = {key: torch.optim.Adam([params[key]]) for key in saved["optimizers"]}
    strategy, model = ScoreStrategy(budget=80), (params, optimizers)
    method = Method(40, tuning={"average_last": 0.25})
    method.attach(*model, strategy, cameras(7, "cpu")[0].inverse(), start=False)
    state = strategy.initialize_state()
    for key, optimizer in optimizers.items():
        optimizer.load_state_dict(saved["optimizers"][key])
    strategy.load_state_dict(state, saved["strategy"])
    check_arrived(saved, *model, strategy, state)
    for step in range(stop, 40):
        info, loss = render(params, noise(model, step, 4e-4), noise(model, step + 50))
        strategy.step_pre_backward(*model, state, step, info)
        (loss + sum((params[key] + step).sin().sum() for key in optimizers)).backward()
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(*model, state, step, info)
    assert len(params["means"]) == 80
    assert all(param.isfinite().all() for param in params.values())

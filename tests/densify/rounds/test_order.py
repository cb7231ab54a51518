"""`spatial_order`: a round gives the same Gaussians as without it, with neighbours side by side."""

import pytest
import torch

from splat_densify import ScoreStrategy
from splat_densify.densify.rows.ordering import spatial_order
from splat_densify.errors import InputError
from tests.densify.hosts import EVERY_STEP, make_model, noise, render


def after_a_round(device="cpu", scene=None, **fields):
    model = params, _ = make_model(900, device)
    strategy = ScoreStrategy(**EVERY_STEP | {"refine_stop_iter": 3}, budget=1500, **fields)
    state = strategy.initialize_state()
    info, loss = render(params, noise(model, 0, 4e-4), noise(model, 1))
    strategy.step_pre_backward(*model, state, 1, info)
    loss.backward()
    strategy.step_post_backward(*model, state, 1, info, scene=scene)
    moments = [o.state[params[name]]["exp_avg"] for name, o in model[1].items()]
    columns = *params.values(), *moments, state["backdrop"], state["last_round"]["score"]
    return torch.cat([t.detach().reshape(len(t), -1) for t in columns], 1).cpu()


def test_only_the_order_of_the_rows_differs(device):
    plain, ordered = after_a_round(device), after_a_round(device, spatial_order=True)
    assert len(plain) > 1000 and plain[:, -2].any()  # it has children and a backdrop
    assert not torch.equal(plain, ordered)
    assert sorted(plain.tolist()) == sorted(ordered.tolist())


def test_neighbours_in_memory_are_near_in_space_despite_strays():
    means = torch.rand(4096, 3, generator=torch.Generator().manual_seed(0))
    means[:3] = torch.tensor([1e30, torch.nan, -1e6])[:, None]
    order = spatial_order(means)
    assert order.sort().values.tolist() == list(range(4096))
    assert means[order].diff(dim=0).norm(dim=1).nanmedian() < 0.15 * means.diff(dim=0).norm(dim=1).nanmedian()


def test_a_scene_that_cannot_follow_is_refused():
    with pytest.raises(InputError, match="spatial_order"):
        after_a_round(scene=object(), spatial_order=True)

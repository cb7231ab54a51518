"""In a long run, a host's Gaussians move once for several of its steps."""

import pytest
import torch

from splat_densify import Method
from tests.method.loop import Loop

POOLED = {"tuning": {"average_last": 0.3, "pooled_views": 4, "pool_from": 0.3}}


@pytest.mark.parametrize(
    ("updates", "batch", "most"), [(7001, 1, 4), (30_000, 1, 4), (7000, 2, 2), (7000, 4, 1), (1500, 1, 1)]
)
def test_each_step_is_in_one_pool_and_none_spans_a_round(updates, batch, most):
    method = Method(updates, batch)
    sizes = [method.pooled(update) for update in range(1, updates + 1)]
    assert (sum(sizes), max(sizes), set(sizes[: updates // 4])) == (updates, most, {1})
    assert all(sizes[-2:]) and all(size for update, size in enumerate(sizes, 1) if method.rounds.due(update))


def test_a_pool_steps_on_the_sum_of_its_gradients():
    def colour_steps(gradients):
        loop = Loop(1000, tuning={"pooled_views": 4, "pool_from": 0.0})
        param, optimizer, seen = loop.params["sh0"], loop.optimizers["sh0"], []
        for gradient in (1.0, 1.0, 1.0, 1.0, *gradients):
            before, param.grad = param.detach().clone(), torch.full_like(param, gradient)
            optimizer.step()
            seen.append(float((param.detach() - before).mean()))
        return seen[4:]

    steps = colour_steps([-3.0, -3.0, 1.0, 1.0])
    assert steps[:3] == [0, 0, 0] and steps[3] > 0
    assert colour_steps([-1.0] * 4) == pytest.approx(steps)


def test_it_learns_and_resumes_amid_a_pool():
    loop = Loop(300, **POOLED)
    loop.train(next(update for update in range(120, 300) if not loop.method.pooled(update)))
    resumed, left = loop.resumed(), 300 - loop.done
    assert all(map(torch.equal, loop.train(left).values(), resumed.train(left).values()))
    assert loop.count == 60 and loop.error < 1


def test_a_long_run_of_an_earlier_version_goes_on_with_its_own_numbers():
    loop = Loop(30_000)
    loop.train(2)
    assert loop.strategy.refine_stop_iter == 24_000
    assert loop.resumed().optimizers["scales"].param_groups[0]["lr"] > 0.009
    for optimizer in loop.optimizers.values():
        saved = optimizer.state_dict()
        del saved["method"]["earlier_numbers"]
        optimizer.load_state_dict(saved)
    for host in loop, loop.resumed():
        assert host.strategy.refine_stop_iter == 18_000
        assert host.optimizers["scales"].param_groups[0]["lr"] == pytest.approx(0.005)

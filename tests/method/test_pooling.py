"""In a long run, a host's Gaussians move once for several of its steps."""

from itertools import pairwise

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
    moves = [update for update in range(1, updates + 1) if method.moves(update)]
    sizes = [later - earlier for earlier, later in pairwise([0, *moves])]
    assert (max(sizes), set(sizes[: updates // 4]), moves[-2:]) == (most, {1}, [updates - 1, updates])
    assert all(method.moves(step + 1) for step in range(updates) if method.rounds.due(step))


def test_a_pool_steps_on_the_sum_of_its_gradients():
    def colour_steps(gradients):
        loop = Loop(1000, tuning={"pooled_views": 4, "pool_from": 0.0})
        param, optimizer, seen = loop.params["sh0"], loop.optimizers["sh0"], []
        for gradient in (1.0, *gradients):
            before, param.grad = param.detach().clone(), torch.full_like(param, gradient)
            optimizer.step()
            seen.append(float((param.detach() - before).mean()))
        return seen[1:]

    steps = colour_steps([-3.0, -3.0, 1.0, 1.0])
    assert steps[:3] == [0, 0, 0] and steps[3] > 0
    assert colour_steps([-1.0] * 4) == pytest.approx(steps)


@pytest.mark.parametrize("optimizer", ["rmsprop", "adam"])
def test_it_learns_and_resumes_amid_a_pool(optimizer):
    loop = Loop(300, optimizer=optimizer, **POOLED)
    loop.train(next(update for update in range(120, 300) if not loop.method.moves(update)))
    resumed, left = loop.resumed(), 300 - loop.done
    assert all(map(torch.equal, loop.train(left).values(), resumed.train(left).values()))
    assert loop.count == 60 and loop.error < 1

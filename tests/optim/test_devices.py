"""What a GPU would need, checked without one.

Under a `meta` default device, a tensor made without naming its device cannot mix with the model's. A model
on `meta` has no values, so whatever would make the host wait for a GPU raises.
"""

from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

from splat_densify.optim import (
    ExponentialResettingLR,
    GradientAccumulator,
    ScalarScale,
    SHSparsity,
    make_optimizers,
)
from splat_densify.optim.aggregators import METHODS
from splat_densify.optim.rmsprop.cpu import plain as numba_step
from tests.optim.gaussians import RATES, make_params, noise

OPTIONS = [{}, {"weight_decay": 0.1, "momentum": 0.9, "centered": True}]


def train(device, method, options, context):
    params, head = make_params(9, device), ScalarScale().to(device)
    with context:
        optimizers = make_optimizers(params, RATES, **options)
        schedule = ExponentialResettingLR(optimizers["means"], 0.5, 1)
        accumulator, sparsity = GradientAccumulator(params, method), SHSparsity(optimizers["shN"], 0.5)
        for _ in range(2):
            for view in range(4):
                sum(
                    (head(p) * noise(*p.shape, seed=view, device=device)).sum() for p in params.values()
                ).backward()
                accumulator.add()
            accumulator.finish()
            for optimizer in optimizers.values():
                optimizer.step()
                optimizer.zero_grad()
            schedule.step()
            sparsity.threshold()
    return params, optimizers


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_no_tensor_is_made_on_the_default_device(method, options, device):
    numba_step.boost_table.cache_clear()
    params, _ = train(device, method, options, torch.device("meta"))
    assert_close(params.state_dict(), train(device, method, options, nullcontext())[0].state_dict())


@pytest.mark.parametrize(("method", "options"), list(zip(METHODS, OPTIONS * 2, strict=True)), ids=str)
def test_a_step_never_waits_for_the_device(method, options):
    params, optimizers = train("meta", method, options, nullcontext())
    assert {value.device.type for value in optimizers["means"].state[params["means"]].values()} == {"meta"}


@pytest.mark.parametrize(
    "wait", [bool, torch.Tensor.item, torch.Tensor.cpu, torch.nonzero, lambda x: x[x > 0]]
)
def test_meta_catches_waiting(wait):
    with pytest.raises((RuntimeError, NotImplementedError)):
        wait(torch.zeros(1, device="meta"))

"""Positions past 2^31, which `shN` reaches below the limit of 50 million Gaussians."""

import pytest
import torch
from torch.testing import assert_close

from splat_densify.kernels.paths import load
from splat_densify.optim.rmsprop.plain import dense_step
from splat_densify.render.shading import shade
from tests.fused import inputs
from tests.fused.inputs import moved

COUNT, TAIL = 50_000_000, 100


@pytest.fixture
def large_gpu(triton_device):
    if triton_device.type != "cuda" or torch.cuda.mem_get_info()[0] < 36 << 30:
        pytest.skip("needs a GPU with 36 GiB free")
    yield triton_device
    torch.cuda.empty_cache()


def padded(tail, device):
    whole = torch.zeros(COUNT, *tail.shape[1:], device=device)
    whole[-TAIL:] = tail
    return whole


def test_the_last_rows_of_the_largest_model(large_gpu):
    """One test, so that no two hold this much memory at once."""
    param, grad, state, group = inputs.rmsprop((TAIL, 15, 3), warmup=0.4)
    found = padded(param, large_gpu)
    large_state = {name: padded(state[name], large_gpu) for name in ("square_avg", "age")}
    assert load(dense_step.triton)(found, padded(grad, large_gpu), large_state, group) is None
    dense_step.reference(param, grad, state, group)
    assert_close(found[-TAIL:].cpu(), param)
    del found, large_state

    means, viewmats, sh0, shN, _ = inputs.harmonics(TAIL)
    results = []
    for device, place in ("cpu", moved), (large_gpu, padded):
        learned = [place(tensor, device).requires_grad_() for tensor in (means, sh0, shN)]
        function = shade.reference if device == "cpu" else load(shade.triton)
        colors = function(learned[0], viewmats.to(device), *learned[1:], None, 3)
        results.append([t[-TAIL:].cpu() for t in (colors[0], *torch.autograd.grad(colors.sum(), learned))])
    assert_close(*results, rtol=1e-4, atol=1e-4)

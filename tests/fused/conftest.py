"""Each fused kernel against its torch reference. Without a GPU, Triton's need TRITON_INTERPRET=1."""

import os

import gsplat
import pytest
import torch
from gsplat.cuda import _torch_impl

from splat_densify.kernels.paths import load
from tests.cuda import emulation


@pytest.fixture
def triton_device(device):
    """Where Triton's kernels can run."""
    pytest.importorskip("triton")
    if os.environ.get("TRITON_INTERPRET") != "1" and (device == "cpu" or emulation.installed()):
        pytest.skip("needs a GPU, or TRITON_INTERPRET=1 as in .ci/run")
    return torch.device(device)


@pytest.fixture(params=["Numba", "Triton"])
def fused(request, device):
    """From an operation to its kernel of this kind, and the device for that kernel's tensors."""

    def kernel_of(operation):
        if request.param == "Triton":
            where = request.getfixturevalue("triton_device")
            return load(operation.triton), where
        return load(operation.numba), torch.device("cpu")

    kernel_of.kind = request.param
    return kernel_of


@pytest.fixture(autouse=True)
def harmonics_on_the_cpu(monkeypatch):
    """The reference calls gsplat's CUDA function. For CPU tensors, gsplat's own torch twin stands in."""
    on_cuda = gsplat.spherical_harmonics

    def anywhere(degree, directions, *rest):
        if directions.is_cuda:
            return on_cuda(degree, directions, *rest)
        return _torch_impl._spherical_harmonics(degree, directions, rest[-2])  # 1.6 has a camera before it

    monkeypatch.setattr(gsplat, "spherical_harmonics", anywhere)

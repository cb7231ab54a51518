"""Each fused kernel against its torch reference. Without a GPU, Triton's need TRITON_INTERPRET=1."""

import os

import pytest
import torch

from splat_densify.kernels.paths import load
from tests.cuda import emulation
from tests.fused.interpreter import quicken_interpreter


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
def quick_interpreter(monkeypatch):
    if os.environ.get("TRITON_INTERPRET") == "1":
        quicken_interpreter(monkeypatch.setattr)

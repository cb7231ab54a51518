import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.commands"]

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def scenes():
    folder = os.environ.get("SPLAT_DENSIFY_SCENES")
    if not folder:
        pytest.skip("set SPLAT_DENSIFY_SCENES to a folder of real COLMAP scenes")
    return Path(folder)


@pytest.fixture(scope="session")
def colmap_samples(scenes):
    folder = scenes.parent / "colmap-samples"
    if not folder.is_dir():
        pytest.skip("no colmap-samples folder beside SPLAT_DENSIFY_SCENES")
    return folder


@pytest.fixture(scope="session")
def device():
    return os.environ.get("SPLAT_DENSIFY_TEST_DEVICE", "cpu")


@pytest.fixture(scope="session")
def gpu(device):
    """`device`, for tests that need gsplat's kernels."""
    if device == "cpu":
        pytest.skip("needs gsplat's kernels: scripts/check_cuda.py runs it, on a GPU or emulated")
    return device


@pytest.fixture(autouse=True)
def same_dice():
    """A strategy takes its seed from torch's, which is random in each process."""
    torch.manual_seed(0)

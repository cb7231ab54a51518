from types import SimpleNamespace

import pytest
import torch

from splat_densify.errors import InputError
from splat_densify.train import device as module
from splat_densify.train.device import choose_device, trial_render


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.4")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_the_trial_render_passes_on_a_working_device(device):
    assert trial_render(device) is None


def test_the_trial_render_notices_a_wrong_picture(monkeypatch):
    render = module.rasterization
    monkeypatch.setattr(module, "rasterization", lambda **arguments: (render(**arguments)[0] * 0, None, None))
    with pytest.raises(RuntimeError, match="should both be"):
        trial_render("cpu")


@pytest.mark.parametrize(
    ("build", "gpus", "reason"),
    [(None, 0, "no CUDA support"), ("12.4", 0, "no NVIDIA GPU"), ("12.4", 1, r"\(ImportError: no _C\)")],
)
def test_auto_says_why_it_took_the_cpu_and_cuda_refuses(monkeypatch, build, gpus, reason):
    def broken(device):
        raise ImportError("no _C\nand a long story")

    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(module, "trial_render", broken)
    monkeypatch.setattr(module, "find_toolkit", lambda: SimpleNamespace(problem=None))
    with pytest.raises(InputError, match=reason):
        choose_device("cuda")
    assert choose_device("auto") == (torch.device("cpu"), f"Using the CPU, because {module.cuda_problem()}.")


def test_too_few_gpus_send_every_local_rank_to_the_cpu(monkeypatch, one_gpu):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert "fewer GPUs than its 2 processes" in choose_device("auto")[1]


def test_a_missing_toolkit_is_named_in_place_of_gsplats_error(monkeypatch, one_gpu):
    monkeypatch.setattr(module, "trial_render", lambda device: None.projection)
    monkeypatch.setattr(module, "find_toolkit", lambda: None)
    monkeypatch.setattr(module, "is_prebuilt", lambda: False)
    assert "without a CUDA toolkit" in choose_device("auto")[1]
    monkeypatch.setattr(module, "find_toolkit", lambda: SimpleNamespace(problem="nvcc is broken"))
    assert "nvcc is broken" in choose_device("auto")[1]


def test_the_toolkit_is_not_blamed_for_our_own_rasterizer(monkeypatch, one_gpu):
    monkeypatch.setattr(module, "trial_render", lambda device: None.projection)
    monkeypatch.setattr(module, "find_toolkit", lambda: None)
    monkeypatch.setattr(module.render, "paths", {torch.device("cuda", 0): SimpleNamespace(kind="Triton")})
    assert "our Triton rasterizer failed a trial render (AttributeError" in choose_device("auto")[1]

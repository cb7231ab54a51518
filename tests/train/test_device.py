import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from splat_densify.errors import InputError
from splat_densify.train import device as module
from splat_densify.train.device import choose_device, trial_render


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch, device):
    """Keeps the lock out of the user's cache, unless a real GPU needs the extension that is built there."""
    if device == "cpu":
        monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "extensions"))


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
    with pytest.raises(InputError, match=reason):
        choose_device("cuda")
    assert choose_device("auto") == (torch.device("cpu"), f"Using the CPU, because {module.cuda_problem()}.")


def test_too_few_gpus_send_every_local_rank_to_the_cpu(monkeypatch, one_gpu):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert "fewer GPUs than its 2 processes" in choose_device("auto")[1]


def test_first_renders_take_turns_because_each_may_build_the_extension(monkeypatch, one_gpu):
    events = []

    def build(device):
        events.append("start")
        time.sleep(0.1)
        events.append("end")

    monkeypatch.setattr(module, "trial_render", build)
    with ThreadPoolExecutor(3) as pool:  # each opens the lock file itself, as a process would
        assert list(pool.map(module.cuda_problem, [None] * 3)) == [None] * 3
    assert events == ["start", "end"] * 3


def test_a_build_folder_that_cannot_be_made_does_not_rule_out_the_gpu(monkeypatch, one_gpu, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "file" / "extensions"))
    monkeypatch.setattr(module, "trial_render", lambda device: None)
    assert module.cuda_problem() is None

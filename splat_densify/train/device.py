"""Choosing where to train, and saying why."""

import os

import torch

from splat_densify.errors import InputError
from splat_densify.kernels.extension import import_gsplat, is_prebuilt
from splat_densify.kernels.toolkit import find_toolkit
from splat_densify.render import rasterization
from splat_densify.render.choosing import RASTERIZER_SWITCH, render
from splat_densify.train.config import DeviceName


def choose_device(name: DeviceName) -> tuple[torch.device, str]:
    """The device, and a sentence that gives the reason. Under torchrun, each local rank gets its own GPU."""
    if name == "cpu":
        import_gsplat(for_gpu=False)
        return torch.device("cpu"), "Using the CPU, as asked."
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    problem = cuda_problem(device)
    if problem is None:
        torch.cuda.set_device(device)
        return device, f"Using the GPU {torch.cuda.get_device_name(device)}."
    if name == "cuda":
        raise InputError(f"--device cuda cannot be used: {problem}. `splat-densify doctor` says more.")
    return torch.device("cpu"), f"Using the CPU, because {problem}."


def cuda_problem(device: torch.device | None = None) -> str | None:
    """Why a GPU (default: the first) cannot train, as a clause; None if it can."""
    device = device or torch.device("cuda", 0)
    if torch.version.cuda is None:
        return "this build of PyTorch has no CUDA support"
    if not torch.cuda.is_available():
        return "PyTorch finds no NVIDIA GPU with a working driver"
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if processes > torch.cuda.device_count():
        return f"this machine has fewer GPUs than its {processes} processes"
    try:
        trial_render(device)
    except InputError:  # a rasterizer that was asked for and cannot be had is no reason to take the CPU
        raise
    except Exception as error:  # a missing or failed build of gsplat's extension can raise anything
        detail = str(error).strip().partition("\n")[0][:200]
        failure = f"failed a trial render ({type(error).__name__}: {detail})"
        if device in render.paths and render.paths[device].kind == "Triton":
            return f"our Triton rasterizer {failure}; {RASTERIZER_SWITCH}=gsplat takes gsplat's"
        if not is_prebuilt():
            if (toolkit := find_toolkit()) is None:
                return "gsplat cannot compile its kernels without a CUDA toolkit (see `splat-densify doctor`)"
            if toolkit.problem:
                return f"gsplat cannot compile its kernels: {toolkit.problem}"
        return f"gsplat's CUDA extension {failure}"
    return None


def trial_render(device: torch.device | str) -> None:
    """Draw one Gaussian and take its gradient. Raises whatever goes wrong."""
    with torch.device(device), torch.enable_grad():
        colors = torch.ones(1, 3, requires_grad=True)
        image, _, _ = rasterization(
            means=torch.tensor([[0.0, 0.0, 2.0]]),
            quats=torch.tensor([[1.0, 0.0, 0.0, 0.0]]),
            scales=torch.full((1, 3), 0.5),
            opacities=torch.tensor([0.8]),
            colors=colors,
            viewmats=torch.eye(4)[None],
            Ks=torch.tensor([[[16.0, 0.0, 8.5], [0.0, 16.0, 8.5], [0.0, 0.0, 1.0]]]),
            width=16,
            height=16,
            packed=False,
        )
        centre = image[0, 8, 8, 0]
        (gradient,) = torch.autograd.grad(centre, colors)
    found = centre.item(), gradient[0, 0].item()
    if not all(abs(value - 0.8) < 0.01 for value in found):
        raise RuntimeError(f"a pixel and its gradient should both be 0.8, but are {found}")

"""How much memory a device has, and how much of it this process has used."""

import math
import os
import sys
from pathlib import Path

import torch

from splat_densify.train.config import MAX_GAUSSIANS

_SHAPE = 11  # numbers in a position, a rotation, the scales and an opacity


def total_bytes(device: torch.device) -> float:
    """Infinite where the system does not say."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return math.inf if sys.platform == "win32" else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def most_gaussians(device: torch.device, sh_degree: int) -> int:
    """The count at which float32 values, gradients and the optimisers' state alone would fill the device."""
    return int(min(total_bytes(device) / bytes_per_gaussian(sh_degree), MAX_GAUSSIANS))


def bytes_per_gaussian(sh_degree: int) -> int:
    """With the default optimiser, whose state is the smaller one."""
    harmonics = (sh_degree + 1) ** 2 - 1
    values = _SHAPE + 3 + 3 * harmonics
    drift, ages, anchor = _SHAPE, 5 + (harmonics > 0), harmonics + (harmonics > 0)
    return 4 * (3 * values + drift + ages + anchor)


def peak_bytes(device: torch.device) -> dict[str, int]:
    """The peaks of `memory`, which is resident in RAM, and of `gpu_memory`, as far as they are known."""
    peaks = {"gpu_memory": torch.cuda.max_memory_allocated(device)} if device.type == "cuda" else {}
    status = Path("/proc/self/status")
    lines = status.read_text(errors="replace").splitlines() if status.exists() else []
    if own := [line for line in lines if line.startswith("VmHWM:")]:
        peaks["memory"] = int(own[0].split()[1]) * 1024  # getrusage would count the parent's peak too
    elif sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        peaks["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return peaks


def is_out_of_memory(error: BaseException) -> bool:
    """Torch's CPU allocator raises a plain RuntimeError, which only its text gives away."""
    return isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)

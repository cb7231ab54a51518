"""gsplat's own CUDA kernels on the host, behind a pretend `cuda` device.

    install()                                       in a program
    python -m pytest -p tests.cuda.emulation.plugin the tests that take `device` get "cuda"
    python -m tests.cuda.emulation MODULE ARGS...   as `python -m MODULE ARGS...`

It shows what the kernels compute and whether tensors are on the right device. It shows nothing of speed,
memory, races, fast maths, cuDNN or NCCL.
"""

import os
import sys

from tests.cuda.emulation.compiler import EmulationError, build, obstacle
from tests.cuda.emulation.device import PretendCuda
from tests.cuda.emulation.kernels import kernel_names, load_kernels, wrap_kernels
from tests.cuda.emulation.memory import mark, on_gpu
from tests.cuda.emulation.runtime import pretend_runtime

__all__ = [
    "EmulationError",
    "install",
    "installed",
    "kernel_names",
    "mark",
    "obstacle",
    "on_gpu",
    "python_module",
    "wrap_kernels",
]


def install() -> None:
    """Build the kernels if need be, load them, and switch the pretend device on in this thread, for good.

    Raises `EmulationError` where that cannot be done.
    """
    if installed():
        return
    load_kernels(build())
    os.environ.setdefault("SPLAT_DENSIFY_TRITON", "0")  # Triton would look for a real driver
    pretend_runtime()
    PretendCuda().__enter__()


def installed() -> bool:
    return bool(kernel_names())


def python_module(module: str) -> list[str]:
    """The command that runs `module` in a process which is emulated if this one is."""
    return [sys.executable, "-m", *([__name__] if installed() else []), module]

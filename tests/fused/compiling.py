"""Compiling Triton's kernels for a GPU that is not there. The benchmark of instructions uses it too."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch


@contextmanager
def compiled_for(architecture: int | str) -> Iterator[list[Any]]:
    """As in 90 or "gfx90a". Within it, the list receives each kernel in place of a launch."""
    import triton

    amd = isinstance(architecture, str)
    target = triton.backends.compiler.GPUTarget("hip" if amd else "cuda", architecture, 64 if amd else 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: architecture,  # kernels are cached by device
        get_current_stream=lambda _: 0,
    )
    kernels, run, drivers = [], triton.JITFunction.run, triton.runtime.driver
    with (
        patch.object(drivers, "_active" if hasattr(drivers, "_active") else "active", driver),
        patch.object(
            triton.JITFunction, "run", lambda *a, **k: kernels.append(run(*a, **k | {"warmup": True}))
        ),
        patch.object(torch.Tensor, "new_empty", torch.Tensor.new_ones),  # or tile lists would have any length
    ):
        yield kernels


def cuobjdump(cubin: bytes, flag: str) -> str:
    import triton

    tools = Path(triton.__file__).parent / "backends/nvidia/bin"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        environment = os.environ | {"NVDISASM_PATH": str(tools)}
        return subprocess.check_output([tools / "cuobjdump", flag, file.name], text=True, env=environment)


def spilled_bytes(kernel: Any) -> int:
    if "amdgcn" in kernel.asm:
        return int(re.findall(r"\.private_segment_fixed_size: +(\d+)", kernel.asm["amdgcn"])[0])
    stack, local = re.findall(r"(?:STACK|LOCAL):(\d+)", cuobjdump(kernel.asm["cubin"], "-res-usage"))
    return int(stack) + int(local)

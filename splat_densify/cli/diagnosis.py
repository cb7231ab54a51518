"""What a machine has of the things that training on a GPU needs, and what to do about the rest."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

_FIRST_CUDA_ON_PYPI = 13  # NVIDIA's wheels for CUDA 12 hold the assembler, but not nvcc
_OPTIONAL = "Only gsplat's own kernels need it."


@dataclass(frozen=True)
class Machine:
    """The facts. None means not found."""

    driver: str | None
    """As nvidia-smi names it and its GPUs."""
    torch_version: str
    torch_cuda: str | None
    """The CUDA version that torch was built for."""
    torch_sees_gpu: bool
    toolkit: str | None
    """nvcc's version."""
    compiler: str | None
    prebuilt: bool
    """Whether gsplat came with its extension compiled."""
    toolkit_problem: str | None = None
    """Why that nvcc cannot build gsplat."""
    pip_home: str | None = None
    """The CUDA_HOME of the toolkit, if that is the one from pip."""
    python_headers: bool = True
    linux: bool = True
    triton: bool = False
    """Whether it is installed, and so gsplat's kernels are needed only for rare options."""


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "missing", "failed", "skipped"]
    detail: str
    advice: str = ""


def examine() -> Machine:
    """Look, and try the toolkit, without loading or compiling gsplat's extension."""
    import torch

    from splat_densify.kernels.extension import is_prebuilt
    from splat_densify.kernels.toolkit import find_toolkit

    gpus = _output("nvidia-smi", "--query-gpu=driver_version,name,memory.total", "--format=csv,noheader")
    toolkit = find_toolkit()
    return Machine(
        driver="; ".join(dict.fromkeys(gpus.splitlines())) or None,
        torch_version=str(torch.__version__),
        torch_cuda=torch.version.cuda,
        torch_sees_gpu=torch.cuda.is_available(),
        toolkit=toolkit.release if toolkit else None,
        toolkit_problem=toolkit.problem if toolkit else None,
        compiler=shutil.which("cl" if os.name == "nt" else os.environ.get("CXX", "c++")),
        prebuilt=is_prebuilt(),
        pip_home=str(toolkit.home()) if toolkit and toolkit.from_pip else None,
        python_headers=Path(sysconfig.get_path("include"), "Python.h").is_file(),
        linux=sys.platform == "linux",
        triton=find_spec("triton") is not None,
    )


def diagnose(machine: Machine) -> Iterator[Finding]:
    """One finding for each thing that CUDA needs, in the order in which to put them right."""
    yield _driver(machine)
    yield _torch(machine)
    if machine.prebuilt:
        yield Finding("CUDA toolkit", "skipped", "not needed with a prebuilt gsplat")
        yield Finding("gsplat extension", "ok", "prebuilt")
        return
    toolkit, *tools = _toolkit(machine), _compiler(machine), _headers(machine)  # Triton needs the last two
    optional = machine.triton and toolkit.state != "ok"
    yield replace(toolkit, state="skipped", advice=f"{_OPTIONAL} {toolkit.advice}") if optional else toolkit
    yield from tools
    if machine.torch_cuda and all(tool.state == "ok" for tool in (toolkit, *tools)):
        yield Finding("gsplat extension", "ok", "compiles itself on first use")
    elif optional:
        yield Finding("gsplat extension", "skipped", "not needed with Triton")
    else:
        advice = "Put the above right, or install a prebuilt gsplat that matches your PyTorch and CUDA."
        yield Finding("gsplat extension", "missing", "not prebuilt, and cannot be compiled yet", advice)


def _driver(machine: Machine) -> Finding:
    if machine.driver or machine.torch_sees_gpu:
        return Finding("NVIDIA driver", "ok", machine.driver or "found by PyTorch")
    advice = "If there is an NVIDIA GPU, install its driver; in a container, pass the GPU in."
    return Finding("NVIDIA driver", "missing", "nvidia-smi finds no GPU", advice)


def _torch(machine: Machine) -> Finding:
    if machine.torch_cuda is None:
        advice = "Install a CUDA build; pytorch.org gives the command."
        return Finding("PyTorch", "missing", f"{machine.torch_version} is built without CUDA", advice)
    build = f"{machine.torch_version}, built for CUDA {machine.torch_cuda}"
    if machine.driver and not machine.torch_sees_gpu:
        advice = "Check CUDA_VISIBLE_DEVICES; else update the driver, or take a PyTorch for an older CUDA."
        return Finding("PyTorch", "missing", f"{build}, sees no GPU", advice)
    return Finding("PyTorch", "ok", build)


def _toolkit(machine: Machine) -> Finding:
    if machine.toolkit is None:
        return Finding("CUDA toolkit", "missing", "no nvcc", _how_to_get_a_toolkit(machine))
    if machine.toolkit_problem:
        advice = _how_to_get_a_toolkit(machine) if machine.compiler else "It needs the C++ compiler below."
        return Finding("CUDA toolkit", "missing", machine.toolkit_problem, advice)
    if machine.pip_home:
        advice = f"Other programs that use gsplat need\nCUDA_HOME={machine.pip_home}"
        return Finding("CUDA toolkit", "ok", f"nvcc {machine.toolkit}, from pip", advice)
    return Finding("CUDA toolkit", "ok", f"nvcc {machine.toolkit}")


def _how_to_get_a_toolkit(machine: Machine) -> str:
    wanted = f" {machine.torch_cuda}" if machine.torch_cuda else ""
    from_nvidia = f"Install the CUDA toolkit{wanted}, and point CUDA_HOME at it."
    if not machine.linux:
        return from_nvidia
    with_pip = 'run this in the folder of splat-densify:\npip install ".[cuda]"'
    if machine.torch_cuda and int(machine.torch_cuda.split(".")[0]) >= _FIRST_CUDA_ON_PYPI:
        return f"Leave CUDA_HOME unset, and {with_pip}"
    return f"{from_nvidia} Or install a PyTorch for CUDA {_FIRST_CUDA_ON_PYPI}, and {with_pip}"


def _compiler(machine: Machine) -> Finding:
    if machine.compiler:
        return Finding("C++ compiler", "ok", machine.compiler)
    return Finding(
        "C++ compiler", "missing", "none on PATH", "Install g++; on Windows, use a Visual Studio prompt."
    )


def _headers(machine: Machine) -> Finding:
    if machine.python_headers:
        return Finding("Python headers", "ok", "found")
    return Finding("Python headers", "missing", "no Python.h", "Install them; Debian calls them python3-dev.")


def _output(*command: str) -> str:
    """What a program prints; nothing if it is absent, fails or hangs."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=20, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""

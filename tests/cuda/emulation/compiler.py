"""Compiling the installed gsplat's kernels for the host, once for each version of everything involved."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import torch
from filelock import FileLock

from tests.cuda.emulation.sources import host_sources, package_folder

COMPILER = "g++"
SHIM = Path(__file__).parent / "shim"
FLAGS = (
    *("-std=c++20", "-O1", "-w", "-fmax-errors=10", "-shared", "-fPIC", "-fvisibility=hidden"),
    "-fno-strict-aliasing",  # the kernels carve typed arrays out of shared memory
    "-fcf-protection=none",  # a shadow stack would stop a fiber from returning on another's stack
    "-DTORCH_EXTENSION_NAME=csrc",
    "-DGLM_ENABLE_EXPERIMENTAL",
    # What to leave out of gsplat 1.6: 3DGUT, its losses, and the wide blends, which only cost time.
    *("-DGSPLAT_BUILD_3DGUT=0", "-DGSPLAT_BUILD_LOSSES=0"),
    "-DGSPLAT_NUM_CHANNELS=1,2,3,4,5,6,8,9,16,17,32,33",
    f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
)


class EmulationError(RuntimeError):
    """The kernels cannot be emulated here. The message is a clause that says why."""


def obstacle() -> str | None:
    """Why this machine cannot build the emulation, as a clause; None if it can."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return f"the emulation needs Linux on x86-64, and this is {platform.system()} on {platform.machine()}"
    if shutil.which(COMPILER) is None:
        return f"the emulation needs {COMPILER}, which is not on the PATH"
    if not (Path(sysconfig.get_path("include")) / "Python.h").is_file():
        return "the emulation needs Python's C headers (python3-dev on Debian), which are not installed"
    return None


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "splat-densify" / "emulation"


def build(sources: dict[str, str] | None = None) -> Path:
    """The extension module made of `sources` (default: gsplat's), compiled now unless the cache has it."""
    if problem := obstacle():
        raise EmulationError(problem)
    sources = host_sources() if sources is None else sources
    files = sources | {header.name: header.read_text("utf-8") for header in SHIM.glob("*.h")}
    library = cache_folder() / f"{fingerprint(files)}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_suffix(".lock")):
            if not library.exists():  # another process may have held the lock
                print(f"Compiling gsplat's kernels for the host into {library}", file=sys.stderr, flush=True)
                compile_library(files, library)
    return library


def fingerprint(files: dict[str, str]) -> str:
    inputs = files, FLAGS, torch.__version__, sysconfig.get_config_var("SOABI")
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]


def compile_library(files: dict[str, str], library: Path) -> None:
    """All files become one unit, so that torch's headers are parsed once. `library` appears only when whole.

    It records no path to torch's libraries, which are loaded by the time that it is, so any environment with
    this version of torch can use it.
    """
    units = [name for suffix in (".cu", ".cpp") for name in files if name.endswith(suffix)]
    torch_folder = package_folder("torch")
    includes = (
        package_folder("gsplat") / "cuda/csrc/third_party/glm",
        torch_folder / "include",
        torch_folder / "include/torch/csrc/api/include",
        sysconfig.get_path("include"),
    )
    with tempfile.TemporaryDirectory(dir=library.parent) as name:
        folder = Path(name)
        whole = "".join(f'#include "{unit}"\n' for unit in ("cuda_on_host.h", *units))
        for file, text in (files | {"whole.cc": whole}).items():
            (folder / file).write_text(text, "utf-8")
        command = [COMPILER, *FLAGS, *(f"-I{path}" for path in includes), "whole.cc", "-o", "whole.so"]
        command += [f"-L{torch_folder / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode:
            raise EmulationError(
                f"{COMPILER} could not compile the kernels (the shim covers gsplat 1.4.0, 1.5.3 and 1.6):\n"
                + result.stderr[:4000]
            )
        (folder / "whole.so").replace(library)

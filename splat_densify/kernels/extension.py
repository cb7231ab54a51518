"""Loading gsplat's CUDA extension, which compiles itself unless it came prebuilt.

Up to 1.5, gsplat does that when a kernel is first called. From 1.6 on it does so on import, wherever it finds
nvcc, and the import fails if the build does.
"""

import runpy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch

from splat_densify.kernels.toolkit import build_root, build_tools

_BACKEND = "gsplat.cuda._backend"  # importing this module builds and loads the extension
_failure: Exception | None = None  # why gsplat was imported without its kernels


def gsplat_folder() -> Path:
    """Where gsplat is, found without importing it."""
    spec = find_spec("gsplat")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'gsplat'", name="gsplat")
    return Path(spec.origin).parent


def gsplat_version() -> str:
    return runpy.run_path(str(gsplat_folder() / "version.py"))["__version__"]


@cache
def gsplat_series() -> tuple[int, ...]:
    """As in (1, 5)."""
    return tuple(map(int, gsplat_version().split(".")[:2]))


def is_prebuilt() -> bool:
    spec = PathFinder.find_spec("csrc", [str(gsplat_folder())])
    return spec is not None and spec.origin is not None


def is_loaded() -> bool:
    return getattr(sys.modules.get(_BACKEND), "_C", None) is not None


def is_built() -> bool:
    """Whether gsplat's kernels can be had without compiling them."""
    return is_loaded() or _lies_built()


@cache
def _lies_built() -> bool:
    from torch.utils.cpp_extension import _get_build_directory

    with suppress(OSError):
        return is_prebuilt() or any(
            Path(_get_build_directory("gsplat_cuda", False)).glob("gsplat_cuda.[sp]*")
        )
    return False


def import_gsplat(for_gpu: bool = True) -> ModuleType:
    """Import gsplat. It compiles only for a GPU that is there, and a failed build leaves the CPU usable."""
    global _failure
    if "gsplat" in sys.modules or gsplat_series() < (1, 6):
        return import_module("gsplat")
    if for_gpu and torch.cuda.is_available():
        try:
            with _building():
                return import_module("gsplat")
        except Exception as error:  # a build can raise anything
            _failure = error
            for name in [name for name in sys.modules if name.startswith("gsplat.")]:
                del sys.modules[name]
    else:
        _failure = RuntimeError(
            "gsplat 1.6 was imported for the CPU, and cannot load its CUDA kernels afterwards. To use both "
            "devices in one program, import gsplat first."
        )
    # This is the state in which gsplat leaves itself when it finds no toolkit.
    vars(sys.modules.setdefault(_BACKEND, ModuleType(_BACKEND)))["_C"] = None
    try:
        return import_module("gsplat")
    finally:
        del sys.modules[_BACKEND]


def load_extension() -> None:
    """Build the extension if need be, and load it. Raises whatever the build raised."""
    if _BACKEND in sys.modules:
        return
    import_gsplat()
    if _failure is not None:
        raise _failure
    with _building():
        import_module(_BACKEND)


@contextmanager
def _building() -> Iterator[None]:
    """One process at a time, because gsplat starts by deleting what another process is building.

    The lock lies beside torch's build folders, so it covers every process that shares them. The system frees
    it when its holder dies.
    """
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # a prebuilt gsplat needs neither the folder nor a lock
            build_root().mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(build_root() / "gsplat_build.lock"))
        if not is_prebuilt():
            stack.enter_context(build_tools())
        yield

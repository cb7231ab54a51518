"""The compiled kernels as `gsplat.csrc`, where gsplat looks for a prebuilt extension."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any

import torch

from splat_densify.kernels.extension import gsplat_series
from tests.cuda.emulation.compiler import EmulationError
from tests.cuda.emulation.memory import mark, on_gpu, tensors_in

MODULE = "gsplat.csrc"

Kernel = Callable[..., Any]
Wrapper = Callable[..., Any]  # (name, kernel, *arguments) -> what the kernel would return

_kernels: dict[str, Kernel] = {}


def load_kernels(library: Path) -> None:
    if "gsplat" in sys.modules and gsplat_series() >= (1, 6):
        raise EmulationError("gsplat 1.6 binds its kernels on import, so install() has to come before that")
    spec = spec_from_file_location(MODULE, library)
    if spec is None or spec.loader is None:
        raise EmulationError(f"Python cannot load {library} as an extension")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    for name, value in list(vars(module).items()):
        if isinstance(value, BuiltinFunctionType):
            _kernels[name] = value
            setattr(module, name, partial(_launch, name))
    sys.modules[MODULE] = module  # before gsplat is imported, because 1.6 looks for it then
    if backend := sys.modules.get("gsplat.cuda._backend"):  # it has already looked, and found nothing
        vars(backend)["_C"] = module


def kernel_names() -> list[str]:
    """The functions of gsplat's extension. Releases name them differently."""
    return sorted(_kernels)


@contextmanager
def wrap_kernels(wrapper: Wrapper, *names: str) -> Iterator[None]:
    """Within this block, gsplat calls `wrapper(name, kernel, *arguments)` for the named kernels, or for all.

    The wrapper may call `kernel(*arguments)` or answer by itself. Either way the arguments are checked to be
    on the GPU, and the results are put there. Blocks nest.
    """
    if not _kernels:
        raise EmulationError("there are no kernels to wrap before install()")
    if gsplat_series() >= (1, 6):
        raise EmulationError("gsplat 1.6's kernels cannot be wrapped, because they are operators of torch")
    if unknown := set(names) - set(_kernels):
        raise KeyError(f"this gsplat has no kernel {', '.join(sorted(unknown))}; it has {kernel_names()}")
    before = {name: _kernels[name] for name in names or _kernels}
    _kernels.update({name: partial(wrapper, name, kernel) for name, kernel in before.items()})
    try:
        yield
    finally:
        _kernels.update(before)


def _launch(name: str, *arguments: Any) -> Any:
    in_backward_pass = torch._C._current_graph_task_id() != -1  # where gradients carry no mark
    if not in_backward_pass and not all(map(on_gpu, tensors_in(arguments))):
        raise RuntimeError(f"every tensor given to {name} must be a CUDA tensor")
    return mark(_kernels[name](*arguments))

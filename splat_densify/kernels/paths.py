"""The one place that chooses how a fused operation runs: in plain torch, in Numba or in Triton.

This module loads nothing but torch. Numba and Triton load when an operation first needs them.
"""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from splat_densify.kernels.stopwatch import COMPILING

TRITON_SWITCH = "SPLAT_DENSIFY_TRITON"  # the environment variable that, set to 0, keeps CUDA on torch
_TOLERANCE = 1e-3  # of a result's largest value: far above rounding, and far below any wrong formula

Function = Callable[..., Any]
Trial = Callable[[Function, torch.device], Sequence[Tensor]]


class Path(NamedTuple):
    kind: Literal["torch", "Numba", "Triton"]
    function: Function
    reason: str = ""
    """Why the device's kernel is not used."""


class NotLaunchedError(RuntimeError):
    """A Triton kernel could not be compiled, loaded or started, and so has written nothing."""


class Launches:
    """The Triton kernels that this process has started."""

    count = 0


@dataclass(eq=False)
class Operation:
    """A torch `reference`, and kernels with its signature, each named as "module:function".

    A kernel returns `NotImplemented`, having changed nothing, for arguments that it does not serve.
    One for Triton changes its arguments only through `launch`, or after its first launch.
    `trial` runs a function on a tiny fixed input and returns all that it computed.
    """

    name: str
    reference: Function
    trial: Trial
    triton: str
    numba: str | None = None
    otherwise: str = "in plain torch, which is slower"
    """How it runs without its Triton kernel, for the warning."""
    paths: dict[torch.device, Path] = field(default_factory=dict, init=False, repr=False)
    """The choices made so far."""

    def __call__(self, first: Tensor, *rest: Any) -> Any:
        """Run on the device of `first`. What a kernel has begun is never done again by the reference."""
        path, launched = self.path(first.device), Launches.count
        try:
            result = path.function(first, *rest)
        except NotLaunchedError as error:  # Triton compiles anew for options that the trial did not have
            if Launches.count != launched:
                raise
            result = self.reference(first, *rest)  # raises in its turn if the arguments are at fault
            self.paths[first.device] = self._give_up(f"its Triton kernel failed ({_gist(error)})")
        return self.reference(first, *rest) if result is NotImplemented else result

    def path(self, device: torch.device) -> Path:
        """What runs on `device`. The first call for a GPU compiles the kernel and checks it."""
        if device not in self.paths:
            with COMPILING:
                self.paths[device] = self._choose(device)
        return self.paths[device]

    def _choose(self, device: torch.device) -> Path:
        if device.type == "cuda":
            return self._choose_on_cuda(device)
        if device.type != "cpu" or self.numba is None:
            return Path("torch", self.reference)
        try:
            return Path("Numba", load(self.numba))
        except ImportError as error:  # a host that trains on CUDA need not have Numba
            return Path("torch", self.reference, f"Numba cannot be loaded ({_gist(error)})")

    def _choose_on_cuda(self, device: torch.device) -> Path:
        if os.environ.get(TRITON_SWITCH) == "0":
            return Path("torch", self.reference, f"{TRITON_SWITCH} is 0")
        try:
            kernel = load(self.triton)
        except Exception as error:  # a Triton that does not suit this torch can raise anything
            return self._give_up(f"Triton cannot be loaded ({_gist(error)})", shared=True)
        expected = self._try(self.reference, device)
        try:
            found = self._try(kernel, device)
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:
            return self._give_up(f"its Triton kernel failed ({_gist(error)})")
        if not (gap := largest_gap(found, expected)) <= _TOLERANCE:
            return self._give_up(f"its Triton kernel differs from torch on a trial input, by {gap:.1e}")
        return Path("Triton", kernel)

    def _try(self, function: Function, device: torch.device) -> Sequence[Tensor]:
        """The first call may come from any of the host's modes."""
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cuda", enabled=False):
            return self.trial(function, device)

    def _give_up(self, reason: str, shared: bool = False) -> Path:
        name, way = ("Each fused operation", Operation.otherwise) if shared else (self.name, self.otherwise)
        message = (
            f"{name} of splat_densify runs {way}, because "
            f"{reason}. Set {TRITON_SWITCH}=0 to do without Triton and this warning."
        )
        if message not in _warned:
            _warned.add(message)
            warnings.warn(message, stacklevel=2)
        return Path("torch", self.reference, reason)


_warned: set[str] = set()


def load(name: str) -> Function:
    module, _, function = name.partition(":")
    return getattr(import_module(module), function)


def trial_values(device: torch.device, *shape: int, phase: float = 0.0) -> Tensor:
    """Irregular float32 values from -1 to 1, which leave the host's random numbers alone."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device="cpu")
    return (steps * steps * 0.37 + steps + 1 + phase).sin().reshape(shape).to(device)


def largest_gap(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest difference, as a share of its tensor's largest expected value. NaN if either has one."""
    gaps = [
        (a.detach() - b.detach()).abs().max() / b.detach().abs().max().clamp(min=1e-30)
        for a, b in zip(found, expected, strict=True)
    ]
    return float(torch.stack(gaps).max())


def _gist(error: Exception) -> str:
    """Triton's compile errors quote the source first, and end with the cause."""
    cause = error.__cause__ if isinstance(error, NotLaunchedError) else error
    lines = str(cause).strip().splitlines() or [""]
    return f"{type(cause).__name__}: {lines[-1].strip()[:200]}"

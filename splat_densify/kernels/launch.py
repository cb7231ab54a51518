"""What the Triton kernels share: launching one, and 64-bit positions within it.

They use only what Triton 3.0 has, which comes with torch 2.4. Counts that change as a model grows are
listed in `do_not_specialize`, or Triton would compile a kernel again whenever their divisibility changed.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.paths import TRITON_SWITCH, Launches, NotLaunchedError
from splat_densify.kernels.stopwatch import COMPILING

if int(triton.__version__.partition(".")[0]) < 3:  # it would fail on our annotations, with a bare SyntaxError
    raise ImportError(f"it is {triton.__version__}, and the kernels need 3.0, which comes with torch 2.4")

_launched: set[tuple[Any, ...]] = set()  # a kernel is compiled at its first launch with a set of options


def launch(kernel: Any, programs: int, first: Tensor, /, *arguments: Any, **options: Any) -> None:
    """Run `programs` copies of `kernel` on the device of `first`, which need not be the current one."""
    if not programs:
        return
    index = first.get_device()  # -1 for the CPU tensors of Triton's interpreter
    elsewhere = index >= 0 and index != torch.cuda.current_device()
    variant = id(kernel), *options.values()
    clock = nullcontext() if variant in _launched else COMPILING
    _launched.add(variant)
    with torch.cuda.device(index) if elsewhere else nullcontext(), clock:
        try:
            # Fused multiply-adds are the default until Triton 3.10, and 3.9 warns unless told what is wanted.
            kernel[(programs,)](first, *arguments, enable_fp_fusion=True, **options)
        except Exception as error:
            # Only the interpreter runs a kernel within this call, and so can fail half way through it.
            if isinstance(error, torch.cuda.OutOfMemoryError) or not isinstance(kernel, triton.JITFunction):
                raise
            message = f"Triton cannot start {kernel.__name__}. Set {TRITON_SWITCH}=0 to do without Triton."
            raise NotLaunchedError(message) from error
    Launches.count += 1


def by_name(kernel: Any, values: Mapping[str, Any]) -> list[Any]:
    """The arguments of `kernel` for `launch`, each found by its name. Options, in capitals, are left out.

    Triton 3.0 takes no tuples, so this is how a kernel is given a group of values.
    """
    return [values[name] for name in kernel.arg_names if name in values or not name.isupper()]


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def all_float32(*tensors: Tensor) -> bool:
    return all(tensor.dtype == torch.float32 for tensor in tensors)


@triton.jit
def own_rows(BLOCK: tl.constexpr) -> tl.tensor:
    """This program's `BLOCK` rows, in 64 bits: `shN` passes 2^31 values at 48 million Gaussians."""
    return tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def anywhere(mask: tl.tensor) -> tl.tensor:
    """A masked program still issues all its instructions. Only a branch on this saves them."""
    return tl.max(mask.to(tl.int32)) > 0


@triton.jit
def _flat(values: tl.tensor, like: tl.tensor) -> tl.tensor:
    return tl.reshape(tl.broadcast_to(values, like.shape), [like.shape[0] * like.shape[1] * like.shape[2]])


@triton.jit
def load_run(values: tl.tensor, at: tl.tensor, mask: tl.tensor, other: tl.constexpr) -> tl.tensor:
    """`tl.load` of a block with three axes, such that neighbouring threads take neighbouring places.

    Left to itself, Triton before 3.9 spreads a warp along the first axis, and so over distant rows.
    """
    return tl.reshape(tl.load(values + _flat(at, at), _flat(mask, at), other), at.shape)


@triton.jit
def store_run(values: tl.tensor, at: tl.tensor, new: tl.tensor, mask: tl.tensor) -> None:
    """The `tl.store` that goes with `load_run`."""
    tl.store(values + _flat(at, at), _flat(new, at), _flat(mask, at))

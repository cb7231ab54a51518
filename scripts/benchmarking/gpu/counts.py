"""What a CUDA step would launch and move outside the rasterizer, counted without a GPU.

The step runs on the emulated device. A launch is a torch operation that computes or copies, one of gsplat's
SH kernels, or one of our Triton kernels. Its bytes are those of each tensor that it reads, plus each that it
writes, whole: neither caches nor the rows that a kernel skips are taken off. Sorting, blending and gsplat's
projection are the rasterizer, whose calls are counted apart; a sort is one call but several launches. No
count depends on a value, so nothing is blended and no Triton runs.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import tests.cuda.emulation as emulation
from benchmarking.gpu.steps import PLAIN, POOLED, Step
from benchmarking.runs import markdown
from splat_densify.kernels.paths import Path, load
from splat_densify.optim.rmsprop.seen_rows import NAMES
from splat_densify.render.choosing import draw_in_view
from splat_densify.render.cuda import blend, drawer
from splat_densify.render.cuda.tile_lists import Boxes, Lists, tile_lists
from splat_densify.train.evaluation.solidity import EVERY
from splat_densify.train.operations import OPERATIONS

_ALLOCATIONS = ("empty", "new_empty", "_unsafe_view", "_local_scalar_dense", "lift_fresh")
_FILLS = ("zeros", "ones", "full", "new_zeros", "new_ones", "new_full")  # they read only a tensor's shape
_OVERWRITES = ("copy_", "fill_", "zero_")  # they write their first tensor without reading it
# The arguments that a Triton kernel both reads and writes.
_UPDATED = {
    "_step": ("values", "means", "squares", "drifts", "ages", "slopes", "weights", "sh0"),
    "_step_geometry": tuple(
        name + part
        for name in ("means", "scales", "quats", "logits")
        for part in ("", "_squares", "_ages", "_drifts")
    ),
    "_step_colors": (
        *(name + part for name in ("sh0", "shN") for part in ("", "_squares", "_ages")),
        *("seen", "last", "slopes", "weights"),
    ),
    "add_gradients": ("seen",),
    "_vote": ("cover",),
    "_turn": ("quats", "squares", "drifts", "ages"),
    "_add_evidence": ("count", "grad2d", "grad2d_fourth", "sensitivity", "largest"),
}
_SUMS = [f"{name}_sums" for name in NAMES]  # those too, in a pool


class Counter(TorchDispatchMode):
    def __init__(self, pooling: bool) -> None:
        super().__init__()
        self._pooling = pooling
        self.launches, self.bytes, self._paused = 0, 0, False
        self.inner, self.waits = 0, 0  # the rasterizer's launches, and values that the host reads

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = func.overloadpacket.__name__
        self.waits += (
            name in ("_local_scalar_dense", "nonzero") and not self._paused and emulation.on_gpu(args[0])
        )
        if not (self._paused or func.is_view or func.namespace != "aten" or name.startswith(_ALLOCATIONS)):
            read = () if name.startswith(_FILLS) else args[1:] if name in _OVERWRITES else args
            given = zip(func._schema.arguments, args, strict=False)
            changed = [value for spec, value in given if spec.alias_info and spec.alias_info.is_write]
            if name == "_fused_adam_":
                del changed[1]  # it declares the gradients as written, but only reads them
            # An operation on nothing but scalars is Adam's step count, which stays on the host.
            if any(t.dim() or emulation.on_gpu(t) for t in _tensors((args, result))):
                self._launch(read, changed or result)
        return result

    def gsplat_kernel(self, name: str, kernel: Callable[..., Any], *arguments: Any) -> Any:
        if "harmonics" in name or "_sh_" in name:
            result = kernel(*arguments)
            self._launch(arguments, result)
            return result
        self._paused, self.inner = True, self.inner + 1
        if name in ("intersect_tile", "isect_tiles"):  # with radii of zero, there is nothing to blend
            self.waits += 1  # for the number of entries
            arguments = arguments[0], arguments[1] * 0, *arguments[2:]
        result = kernel(*arguments)
        self._paused = False
        return result

    def tile_lists(self, depths: Tensor, boxes: Boxes, *rest: Any) -> Lists:
        """Of no entries, since no kernel has counted them."""
        before = self.launches, self.bytes
        boxes.counts.zero_()
        lists = tile_lists(depths, boxes, *rest)
        self.inner += self.launches - before[0] - 1
        self.launches, self.bytes = before
        return lists

    def triton_kernel(self, kernel: Any, *arguments: Any, **_: Any) -> None:
        if kernel in (blend.forward, blend.backward):
            self.inner += 1
            return
        named = dict(zip(kernel.arg_names, arguments, strict=False))
        sums = _SUMS if self._pooling and kernel.__name__.startswith("add_") else ()
        updated = (*_UPDATED.get(kernel.__name__, ()), *sums)
        self._launch(arguments, [named[name] for name in updated if name in named])

    def _launch(self, read: Any, written: Any) -> None:
        self.launches += 1
        self.bytes += _bytes(_tensors(read)) + _bytes(_tensors(written))


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _bytes(tensors: Iterable[Tensor]) -> int:
    """A tensor that is given twice counts once, and an expanded one with the memory that it has."""
    return sum({t.data_ptr(): min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors}.values())


def count(step: Step, device: torch.device, pooling: bool) -> Counter:
    """The mean of `EVERY` steps, of which one has the depth term, after as many that make the state."""
    from triton.runtime import JITFunction

    for steps in EVERY, EVERY:
        counter = Counter(pooling)
        with (
            emulation.wrap_kernels(counter.gsplat_kernel),
            patch.object(JITFunction, "run", lambda *a, c=counter, **k: c.triton_kernel(*a, **k)),
            patch.object(drawer, "tile_lists", counter.tile_lists),
            patch("splat_densify.render.cuda.tile_lists._FIRST_LOOKS", 0),
            counter,
        ):
            for _ in range(steps):
                step()
    return counter


def counts(builders: Mapping[str, Callable[[], Step]], device: torch.device) -> str:
    for operation in draw_in_view, *OPERATIONS:  # without the trial, which would have to run the kernel
        operation.paths[device] = Path("Triton", load(operation.triton))
    found = {name: count(build(), device, name == POOLED) for name, build in builders.items()}
    if fallen := [op.name for op in OPERATIONS if op.paths[device].kind != "Triton"]:
        raise RuntimeError(f"{', '.join(fallen)} fell back to torch, so the counts are not those of a GPU.")
    plain = found[PLAIN]
    rows = []
    for name, own in found.items():
        launches = f"{own.launches / EVERY:g}", f"{own.launches / plain.launches:.0%}"
        moved = f"{own.bytes / EVERY / 1e6:,.0f}", f"{own.bytes / plain.bytes:.0%}"
        rows.append([name, *launches, *moved, f"{own.inner / EVERY:g}", f"{own.waits / EVERY:g}"])
    header = "step", "launches, counted", "share", "MB moved, counted", "share", "rasterizer's calls", "waits"
    return markdown(header, rows)

"""Numba settings for every kernel, and what threaded kernels need: shared tasks, flushed denormals."""

import hashlib
import platform
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from splat_densify.kernels.cache import ForgivingCache
from splat_densify.kernels.stopwatch import COMPILING

# Only fused multiply-adds: the other fast-math licences would let NaN slip through the culling tests.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
# Kernels allocate nothing, so they can go without the reference counts that threads would fight over.
_OPTIONS["_nrt"] = False
_FOR_NUMBA = re.compile(rb"^(from|import) (numba|splat_densify\.kernels\.(jit|simd|memory))\b", re.MULTILINE)


class _CompilerClock(event.Listener):
    """Numba holds its compiler's lock both to compile a kernel and to load one from the cache."""

    def on_start(self, _: Any) -> None:
        COMPILING.__enter__()

    def on_end(self, _: Any) -> None:
        COMPILING.__exit__()


event.register("numba:compiler_lock", _CompilerClock())


@cache
def _digest(folder: Path) -> str:
    """Of the sources in a kernel's folder, and of those in this one that hold code for Numba."""
    here = Path(__file__).parent
    sources = {path: path.read_bytes() for path in sorted({*folder.glob("*.py"), *here.glob("*.py")})}
    inlined = (text for path, text in sources.items() if path.parent != here or _FOR_NUMBA.search(text))
    return hashlib.sha256(b"".join(inlined)).hexdigest()[:8]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and cache on disk. A kernel cannot allocate arrays.

    Numba caches beside the source or, where that is read-only, in the user's cache folder. It notices
    changes to the kernel's own file only, so the name carries a digest of the files it may inline from.
    """
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no writable folder at all
        compiled._cache = ForgivingCache(function)  # where `cache=True` puts Numba's own
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that is always inlined into the kernels that call it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Atomically take the next number from a counter, an int64 array of one element."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        return builder.atomic_rmw("add", array.data, ir.IntType(64)(1), "acq_rel")

    return types.int64(counter), emit


class _Tasks(types.SimpleIteratorType):
    """Numba's type for what `tasks` returns."""


_tasks_type = _Tasks("tasks", types.int64)
_TASKS_FIELDS = [("counter", types.CPointer(types.int64)), ("count", types.int64)]
register_model(_Tasks)(lambda manager, kind: models.StructModel(manager, kind, _TASKS_FIELDS))


@intrinsic
def tasks(_: Any, counter: Any, count: Any) -> Any:
    """Iterate over this thread's share of `range(count)`, given the counter from `threads.parallel`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = context.make_array(counter)(context, builder, args[0]).data
        return cgutils.make_anonymous_struct(builder, [address, args[1]])

    return _tasks_type(counter, types.int64), emit


@lower_builtin("iternext", _Tasks)
@iternext_impl(RefType.UNTRACKED)
def _next_task(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    address, count = cgutils.unpack_tuple(builder, args[0], 2)
    task = builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")
    result.set_valid(builder.icmp_signed("<", task, count))
    result.yield_(task)


_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH_TO_ZERO = 0x8040  # the FTZ and DAZ bits of MXCSR


@intrinsic
def watch(_: Any, board: Any, index: Any) -> Any:
    """Rest for some cycles, and read a number of an int64 array that other threads write."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _X86:
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])
        data = context.make_array(board)(context, builder, args[0]).data
        return builder.load_atomic(builder.gep(data, [args[1]]), "acquire", 8)

    return types.int64(board, types.int64), emit


def _mxcsr(builder: Any, action: str, value: Any) -> Any:
    slot = cgutils.alloca_once_value(builder, value)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{action}mxcsr")
    builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])
    return builder.load(slot)


@intrinsic
def flush_denormals(_: Any) -> Any:
    """Treat denormals, which are very slow on x86, as zero. Returns the mode for `restore_denormals`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mode = ir.IntType(32)(0)
        if _X86:
            mode = _mxcsr(builder, "st", mode)
            _mxcsr(builder, "ld", builder.or_(mode, ir.IntType(32)(_FLUSH_TO_ZERO)))
        return mode

    return types.int32(), emit


@intrinsic
def restore_denormals(_: Any, mode: Any) -> Any:
    """Undo `flush_denormals` on this thread."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _X86:
            _mxcsr(builder, "ld", args[0])
        return context.get_dummy_value()

    return types.none(types.int32), emit

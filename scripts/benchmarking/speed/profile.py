"""Where the time of a step goes."""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarking.runs import markdown
from benchmarking.speed.step import TIMED, start, step_ms
from splat_densify.data.dataset import load_dataset
from splat_densify.densify.evidence import numba_sums
from splat_densify.kernels.jit import kernel
from splat_densify.kernels.memory import load, store
from splat_densify.kernels.simd import fma
from splat_densify.optim.rmsprop.cpu import seen_rows
from splat_densify.render.cpu import drawer, loss, raster, tiles

# Vector instructions of arithmetic, comparison and selection in the inner loops, for each block of pixels.
# Absolute gradients add four to the backward pass.
OPERATIONS = {"blend": 26, "blend_backward": 41}
# The modules that start kernels, and the name of their row. Without one, each kernel has its own.
_STAGES = {
    **{drawer: "", raster: "", tiles: "sort and bin", loss: "loss and its gradient"},
    **{numba_sums: "statistics", seen_rows: "RMSprop"},
}


@kernel
def _multiply_add(values: np.ndarray, rounds: int) -> None:
    """Ten independent chains, enough to hide the instruction's latency."""
    k = load(values, 0)
    a, b, c, d, e, f, g, h, i, j = k + 1, k + 2, k + 3, k + 4, k + 5, k + 6, k + 7, k + 8, k + 9, k + 10
    for _ in range(rounds):
        a, b, c, d, e = fma(a, k, k), fma(b, k, k), fma(c, k, k), fma(d, k, k), fma(e, k, k)
        f, g, h, i, j = fma(f, k, k), fma(g, k, k), fma(h, k, k), fma(i, k, k), fma(j, k, k)
    store(values, 0, a + b + c + d + e + f + g + h + i + j)


@kernel
def _multiply_add_few(values: np.ndarray, rounds: int) -> None:
    """Six chains: with AVX2, ten would not fit into the registers."""
    k = load(values, 0)
    a, b, c, d, e, f = k + 1, k + 2, k + 3, k + 4, k + 5, k + 6
    for _ in range(rounds):
        a, b, c, d, e, f = fma(a, k, k), fma(b, k, k), fma(c, k, k), fma(d, k, k), fma(e, k, k), fma(f, k, k)
    store(values, 0, a + b + c + d + e + f)


def peak_operations_per_second() -> float:
    rates = []
    for chains, loop in (10, _multiply_add), (6, _multiply_add_few):
        loop(np.full(16, 0.5, np.float32), 1)
        began, rounds = time.perf_counter(), 100_000_000
        loop(np.full(16, 0.5, np.float32), rounds)
        rates.append(chains * rounds / (time.perf_counter() - began))
    return max(rates)


def arithmetic_gain(threads: int) -> float:
    """What the machine allows: cores that share a clock or a host do not add up."""

    def seconds(count: int) -> float:
        began = time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(_multiply_add, np.full((count, 16), 0.5, np.float32), [50_000_000] * count))
        return time.perf_counter() - began

    seconds(1)
    return threads * seconds(1) / seconds(threads)


def profile(scene: Path, max_size: int, init: Path | None) -> str:
    """Where one thread's time goes, at SH degree 3."""
    trainer = start(load_dataset(scene), max_size, 3, init)
    seconds, blocks = Counter[str](), []

    def timed(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            began = time.perf_counter()
            result = function(*args)
            seconds[name or args[0].__name__] += time.perf_counter() - began  # type: ignore[assignment]
            if getattr(args[0], "__name__", "") == "blend":
                blocks.append(args[3].reached.copy())  # its memory is used again
            return result

        return call

    with ExitStack() as stack:
        for module, name in _STAGES.items():
            stack.enter_context(patch.object(module, "parallel", timed(module.parallel, name)))
        whole = step_ms(trainer, 1) * TIMED / 1000
    seconds["Python and torch"] = whole - sum(seconds.values())  # type: ignore[assignment]
    count, peak = (
        sum(int(np.unpackbits(b.view(np.uint8)).sum()) for b in blocks),
        peak_operations_per_second(),
    )
    rows = (
        [
            name,
            f"{spent / TIMED * 1000:.2f}",
            f"{spent / whole:.0%}",
            f"{OPERATIONS[name] * count / spent / peak:.0%}" if name in OPERATIONS else "",
        ]
        for name, spent in seconds.most_common()
    )
    table = markdown(["stage", "ms", "share", "of the arithmetic peak"], rows)
    return f"{table}\n\nPeak: {peak / 1e9:.1f} billion 16-lane multiply-adds a second on one core."

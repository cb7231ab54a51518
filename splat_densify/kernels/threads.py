"""The thread pool of the CPU kernels.

Numba's own OpenMP layer clashes with torch's on macOS, so `nogil` kernels run on plain threads. Each
thread calls the same kernel, which takes task numbers from a shared counter until none is left:

    @kernel
    def double(counter, rows):
        for row in tasks(counter, len(rows)):
            ...

Tasks are cut by the size of the problem, never by the number of threads, and write to separate places.
That is why results are the same, bit for bit, on any number of threads.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

_reserved: int | None = None


def thread_count() -> int:
    """Threads that a kernel runs on: torch's count, or the one given to `reserve_cores`."""
    return _reserved or torch.get_num_threads()


@contextmanager
def reserve_cores(count: int | None = None) -> Iterator[None]:
    """Give `count` threads (default: torch's count) to the kernels, and run torch itself on one.

    Torch's idle workers spin on the cores that the kernels need, and its sums depend on their number.
    """
    global _reserved
    before = _reserved, torch.get_num_threads()
    _reserved = count or thread_count()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        _reserved = before[0]
        torch.set_num_threads(before[1])


def parallel(kernel: Callable[..., None], tasks: int, *args: Any) -> None:
    """Call `kernel(counter, *args)` on as many threads as `tasks` tasks can use, and wait for them."""
    if tasks < 2 or (threads := thread_count()) < 2:
        kernel(np.zeros(1, np.int64), *args)
    else:
        _crew(threads - 1, os.getpid()).run(kernel, min(threads, tasks) - 1, args)


@cache
def _crew(helpers: int, process: int) -> Any:
    """Keyed by process, because threads do not survive a fork."""
    from splat_densify.kernels.crew import Crew  # Numba loads only where it is used

    return Crew(helpers)

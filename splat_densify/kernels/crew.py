"""Helper threads that stay awake between the kernels of a step.

Waking a thread that sleeps, whether on a queue or on Python's lock, takes as long as a small kernel. So a
helper spins for a moment after each kernel, outside that lock. It comes back only once the main thread has
claimed a task of the next kernel, which shows that the lock is free.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from splat_densify.kernels.jit import claim, kernel, watch

# Places on the board, a cache line apart: tasks claimed, kernels posted, and helpers that have finished.
_CLAIMED, _POSTED, _FINISHED = 0, 16, 32
_PATIENCE = 50_000  # looks at the board, which take one to three milliseconds


@kernel
def _await_kernel(board: np.ndarray, known: int, finished: bool) -> bool:
    if finished:
        claim(board[_FINISHED:])
    for _ in range(_PATIENCE):  # noqa: SIM110
        if watch(board, _POSTED) != known and watch(board, _CLAIMED):
            return True
    return False


@kernel
def _await_helpers(board: np.ndarray, count: int) -> bool:
    for _ in range(_PATIENCE):  # noqa: SIM110
        if watch(board, _FINISHED) == count:
            return True
    return False


class Crew:
    def __init__(self, helpers: int) -> None:
        self._pool = ThreadPoolExecutor(helpers, thread_name_prefix="splat-densify")
        self._board = np.zeros(_FINISHED + 1, np.int64)
        self._counter = self._board[_CLAIMED : _CLAIMED + 1]
        self._in_use, self._lock = threading.Lock(), threading.Lock()
        self._job: tuple[Any, ...] = ()
        self._awake = self._wanted = self._joined = 0
        self._error: Exception | None = None

    def run(self, work: Callable[..., None], helpers: int, args: tuple[Any, ...]) -> None:
        """A second thread that asks at the same time gets no help."""
        if self._in_use.locked():
            return work(np.zeros(1, np.int64), *args)
        with self._in_use:
            try:
                self._post((work, self._counter, *args), helpers)
                work(self._counter, *args)
            finally:
                self._close()
            if (error := self._error) is not None:
                raise error

    def _post(self, job: tuple[Any, ...], helpers: int) -> None:
        self._close()  # Ctrl-C may have cut the last wait short
        with self._lock:
            self._board[_CLAIMED] = self._board[_FINISHED] = self._joined = 0
            self._board[_POSTED] += 1
            self._job, self._wanted, self._error = job, helpers, None
            while self._awake < helpers:
                self._pool.submit(self._help)
                self._awake += 1

    def _close(self) -> None:
        with self._lock:
            self._job, self._wanted = (), 0
        while self._board[_FINISHED] != self._joined and not _await_helpers(self._board, self._joined):
            time.sleep(1e-4)

    def _help(self) -> None:
        while True:
            with self._lock:
                known, job = int(self._board[_POSTED]), self._job if self._joined < self._wanted else ()
                self._joined += (joined := bool(job))
            try:
                if job:
                    job[0](*job[1:])
            except Exception as error:
                self._error = error
            del job
            if not _await_kernel(self._board, known, joined):
                with self._lock:
                    if self._board[_POSTED] == known:
                        self._awake -= 1
                        return

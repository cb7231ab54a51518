"""The time that this process has spent loading and compiling kernels, so that a run can report it apart."""

import threading
import time


class Stopwatch:
    """Runs while any thread is inside `with`. Nested and overlapping blocks count once."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._inside, self._started = 0, 0.0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._started = time.perf_counter()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self.seconds += time.perf_counter() - self._started


COMPILING = Stopwatch()

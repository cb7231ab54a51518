"""Turning Ctrl-C, SIGTERM and a closed terminal into a request to stop between two updates."""

import signal
import threading
import time
from types import FrameType
from typing import Any

# Wrappers such as `timeout` deliver one signal twice: to the process and to its group.
_ECHO_SECONDS = 2.0


class StopRequest:
    """Within this context, the first signal only sets `signal` to its number. A later one acts as usual."""

    def __init__(self) -> None:
        self.signal = 0
        self._since = 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():  # only there can handlers be set
            self._handlers = {n: signal.signal(n, self._note) for n in _stop_signals()}
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if not self.signal:
            self.signal, self._since = number, time.monotonic()
        elif time.monotonic() - self._since > _ECHO_SECONDS:
            self.__exit__()
            signal.raise_signal(number)


def _stop_signals() -> list[int]:
    numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP, and `nohup` ignores it so that the run goes on.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return numbers

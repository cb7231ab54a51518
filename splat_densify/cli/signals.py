"""Letting SIGTERM and a closed terminal end a command as Ctrl-C does, so that it leaves no partial file."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

# Wrappers such as `timeout` deliver one signal twice, and the second must not cut the tidying short.
_ECHO_SECONDS = 2.0


class Terminated(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = number


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Raise `Terminated` for a signal that would kill the process. One that `nohup` ignores stays ignored."""
    last = -math.inf

    def unwind(number: int, _: FrameType | None) -> None:
        nonlocal last
        if time.monotonic() - last > _ECHO_SECONDS:
            last = time.monotonic()
            raise Terminated(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # only there can handlers be set
            for number in signal.Signals:
                if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) is signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, unwind))
        yield

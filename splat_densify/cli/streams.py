"""Keeping a command alive when its output can no longer be written."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO


class GuardedStream:
    """Stands in for stdout or stderr. A write that fails is noted in `failure`, and raises nothing."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        with self._noting():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._noting():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def finish(self) -> None:
        """Discard what could not be written, or Python would try it again at exit and change the status."""
        self.flush()
        if self.failure is not None:
            with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error


@contextmanager
def guarded_streams() -> Iterator[GuardedStream]:
    """Guard stdout and stderr, for libraries that print too, and yield stdout.

    A reader that leaves, as `head` does, a closed terminal or a full log then cannot end a long run.
    """
    with ExitStack() as stack:
        # Python sets a stream to None if the process was started without it.
        nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
        out, err = GuardedStream(sys.stdout or nowhere), GuardedStream(sys.stderr or nowhere)
        stack.callback(out.finish)
        stack.callback(err.finish)
        with redirect_stdout(out), redirect_stderr(err):
            yield out

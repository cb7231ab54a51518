"""Writing to the terminal. Text stays text, and under torchrun only rank 0 speaks."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from splat_densify.present.text import duration, escape_controls, file_size
from splat_densify.suggesting import PROGRAM, program

__all__ = [
    "PROGRAM",
    "complain",
    "duration",
    "escape_controls",
    "file_size",
    "is_main_rank",
    "program",
    "remarks_shown",
    "say",
    "warn",
]
_RANK_ZERO_SECONDS = 3


def is_main_rank() -> bool:
    """Whether this is the only process, or the first of those that torchrun started."""
    return os.environ.get("RANK", "0") == "0"


def say(text: str = "", *, style: str = "") -> None:
    """Print a result on stdout. `style`, in rich's words, applies on a terminal only."""
    if not is_main_rank():
        return
    if style and sys.stdout.isatty():
        from rich.console import Console

        Console().out(_encodable(text, sys.stdout), style=style, highlight=False)
    else:
        _write(text, sys.stdout)


def warn(text: str) -> None:
    """Print a remark on stderr, where it stays out of piped results."""
    if is_main_rank():
        _write(text, sys.stderr)


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


@contextmanager
def remarks_shown() -> Iterator[None]:
    """Within this block, what the lower packages log is printed as a remark."""
    logger, handler = logging.getLogger("splat_densify"), _Remarks(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def complain(text: str) -> None:
    """Print an error on stderr.

    Rank 0 reports errors that all ranks have, and those that the trainer relays from another rank. torchrun
    ends every rank as soon as one exits, so the others wait for that and print only if they are still alive.
    """
    if is_main_rank():
        _write(f"error: {text}", sys.stderr)
    else:
        time.sleep(_RANK_ZERO_SECONDS)
        _write(f"error on rank {os.environ['RANK']}: {text}", sys.stderr)


def _write(text: str, stream: TextIO) -> None:
    print(_encodable(text, stream), file=stream, flush=True)


def _encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return escape_controls(text).encode(encoding, "backslashreplace").decode(encoding)

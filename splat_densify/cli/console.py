"""Writing to the terminal. Text stays text, and under torchrun only rank 0 speaks."""

import os
import shlex
import shutil
import sys
import sysconfig
import time
import unicodedata
from pathlib import Path
from typing import TextIO

PROGRAM = "splat-densify"
_RANK_ZERO_SECONDS = 3


def is_main_rank() -> bool:
    """Whether this is the only process, or the first of those that torchrun started."""
    return os.environ.get("RANK", "0") == "0"


def escape_controls(text: str) -> str:
    """Spell out control characters and undecodable bytes, so that no file name can steer the terminal."""
    return "".join(
        ascii(letter)[1:-1] if letter != "\n" and unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )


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


def program() -> str:
    """How the user can call this program again, also if its environment is not activated."""
    if shutil.which(PROGRAM):
        return PROGRAM
    script = shutil.which(PROGRAM, path=sysconfig.get_path("scripts"))
    if script is None:
        return shlex.join([sys.executable, "-m", "splat_densify"])
    here = Path.cwd()
    return shlex.quote(str(Path(script).relative_to(here)) if here in Path(script).parents[1:] else script)


def file_size(size: float) -> str:
    """A number of bytes for people: `812 B`, `3.4 MB`."""
    for unit in ("B", "kB", "MB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def duration(seconds: float) -> str:
    """A time span for people: `42 s`, `3 min 05 s`, `2 h 10 min`."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02d} min"
    return f"{minutes} min {rest:02d} s" if minutes else f"{rest} s"


def _write(text: str, stream: TextIO) -> None:
    print(_encodable(text, stream), file=stream, flush=True)


def _encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return escape_controls(text).encode(encoding, "backslashreplace").decode(encoding)

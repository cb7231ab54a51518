"""Putting names from users' files into messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from splat_densify.errors import InputError


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot move a terminal's cursor or forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def some_of(names: Sequence[str], shown: int = 3) -> str:
    """List the first few names and count the rest."""
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(printable, names[:shown])) + rest


def one_per_line(items: Sequence[str]) -> str:
    """List every item on an indented line of its own."""
    return "".join(f"\n  {printable(item)}" for item in items)


def counted(count: int, noun: str) -> str:
    """Such as "1 photo" or "1,200 photos"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def explaining_os_errors(path: Path) -> Iterator[None]:
    """Report a file or folder that the system will not open as bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {printable(error.filename or path)}: {error.strerror}.") from None

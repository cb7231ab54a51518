"""Commands that we suggest. They run as they are pasted, and replace nothing."""

import os
import shlex
import shutil
import sys
import sysconfig
from itertools import count
from pathlib import Path

PROGRAM = "splat-densify"


def command(*words: object) -> str:
    """This program with `words`, for a shell. Give paths as `Path`, so that none is taken for a flag."""
    return f"{program()} {arguments(*words)}"


def arguments(*words: object) -> str:
    return shlex.join(f"./{w}" if isinstance(w, Path) and str(w)[0] == "-" else str(w) for w in words)


def program() -> str:
    """How the user can call this program again from here, also if its environment is not activated."""
    if shutil.which(PROGRAM):
        return PROGRAM
    if (path := script()) is None:
        return shlex.join([sys.executable, "-m", "splat_densify"])
    return arguments(path.relative_to(Path.cwd()) if Path.cwd() in path.parents[1:] else path)


def script() -> Path | None:
    """This environment's `splat-densify`, whatever PATH holds."""
    found = shutil.which(PROGRAM, path=sysconfig.get_path("scripts"))
    return Path(found) if found else None


def unused(path: Path, ending: str = "") -> Path:
    """The first that does not exist of `scene.html`, `scene-2.html` and so on, for `scene` and `.html`."""
    names = (f"{path.name}{f'-{number}' * (number > 1)}{ending}" for number in count(1))
    return next(path.parent / name for name in names if not os.path.lexists(path.parent / name))

"""Loading the packages of the extra `capture`, each only when it is needed."""

from importlib import import_module
from typing import Any

import numpy  # noqa: F401
import PIL.Image  # noqa: F401 - if pycolmap is loaded before these two, saving a PNG aborts the process
from packaging.version import Version

from splat_densify.errors import InputError

_INSTALL = 'pip install ".[capture]"'
_OLDEST_AV = 17


def load(name: str, purpose: str) -> Any:
    """The module, or an error with the command that installs it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {name}, which cannot be loaded ({error}). In this project's checkout, run:\n"
            f"  {_INSTALL}"
        ) from None


def load_av() -> Any:
    """PyAV, in a version that honours a video's colour tags."""
    av = load("av", "Reading video")
    if Version(av.__version__).major < _OLDEST_AV:
        raise InputError(
            f"PyAV {av.__version__} ignores a video's colour tags, so the frames would get wrong colours. "
            f"For version {_OLDEST_AV} or later, run in this project's checkout:\n  {_INSTALL}"
        )
    return av


def load_pycolmap() -> Any:
    """COLMAP's own bindings, silenced."""
    pycolmap = load("pycolmap", "Finding camera poses")
    if not hasattr(pycolmap, "match_image_pairs"):
        raise InputError(
            "The installed pycolmap is too old, or is the other package of that name, which gsplat's "
            f"examples use. In an environment without it, run in this project's checkout:\n  {_INSTALL}"
        )
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    return pycolmap

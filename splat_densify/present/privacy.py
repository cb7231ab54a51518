"""Keeping the user's name and folders out of pages that are meant for other people."""

import getpass
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_ANY_FOLDERS = r"(?:[A-Za-z]:|~|\.\.)?[/\\](?:\S*[/\\])?(?=\S)"
_FARTHEST_UP = 2  # from out/run to the folder in which the user works


def without_user(name: str) -> str:
    """A file's or folder's name, with `user` wherever the user's own name is a word of it."""
    names = {_home().name}
    with suppress(KeyError, OSError, ImportError):  # A container's user may have no name.
        names.add(getpass.getuser())
    for own in sorted(filter(None, names), key=len, reverse=True):
        name = re.sub(rf"(?<![^\W_]){re.escape(own)}(?![^\W_])", "user", name, flags=re.IGNORECASE)
    return name


def without_paths(text: str, known: Iterable[Path] = ()) -> str:
    """Cut each path in `text` down to its last name, or to what follows the parent of a `known` one.

    In known paths, a space is not taken for the end of the path.
    """
    forms = {form for path in (*known, _home() / "_") for form in (path, path.absolute(), path.resolve())}
    parents = {str(form.parent) + os.sep for form in forms if form.parent.name}
    starts = "|".join([*map(re.escape, sorted(parents, key=len, reverse=True)), _ANY_FOLDERS])
    path = rf"""(?<![^\s('"=])(?:(?:{starts})(\S+)|[^\s('"=]*[/\\]\S*)"""
    return re.sub(path, lambda found: without_user(found[1] or found[0]), text)


def nearby(path: Path, folder: Path) -> Path | None:
    """`path` as seen from `folder`, unless that would spell out where on the machine it lies."""
    path = path.parent.resolve() / path.name
    for ups, shared in enumerate([folder, *folder.parents][: _FARTHEST_UP + 1]):
        if path.is_relative_to(shared) and shared.name and shared not in _home().parents:
            relative = Path(*[".."] * ups, path.relative_to(shared))
            return relative if without_user(str(relative)) == str(relative) else None
    return None


def _home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 - pathlib raises if there is none

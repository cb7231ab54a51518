"""Reading a recipe: a TOML file of flags, with a [tuning] table."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer
from splat_densify.values import typed_table

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def shipped_recipes() -> dict[str, Path]:
    """By name. A checkout has them in scenes/, which an install holds inside the package."""
    package = Path(__file__).parents[2]
    folder = package / "scenes" if (package / "scenes").is_dir() else package.parent / "scenes"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_recipe(path: Path, hints: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The flags, checked against their type `hints`, and the [tuning] table as it is written.

    `path` is a file or, if there is no such file, the name of a shipped recipe.
    """
    shipped = shipped_recipes()
    if path.is_dir() or not path.exists():
        path = shipped.get(str(path), path)
    refuse_lfs_pointer(path)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"Cannot read the recipe {path}: {error.strerror}. "
            f"Give a TOML file, or one of {', '.join(shipped)}."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"The recipe {path} is not valid TOML, which must be saved as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"The recipe {path} is not valid TOML: {error}. Write a line such as `steps = 3000` for each "
            "setting, with words and paths in single quotes."
        ) from error
    tuning = table.pop("tuning", {})
    if not isinstance(tuning, dict):
        raise InputError(f"In the recipe {path}, `tuning` must be a table: write [tuning].")
    flags = typed_table(table, hints, f"the recipe {path}")
    return {name: _locate(name, v, path) if isinstance(v, Path) else v for name, v in flags.items()}, tuning


def _locate(name: str, written: Path, recipe: Path) -> Path:
    """A path starts from the recipe's folder if it exists there, and otherwise is taken as in a shell."""
    if any(letter < " " for letter in str(written)):
        raise InputError(
            f"{name!r} in the recipe {recipe} is {str(written)!r}: in double quotes, TOML reads a backslash "
            "as an escape. Put the path in single quotes."
        )
    expanded = Path(os.path.expandvars(os.path.expanduser(written)))  # noqa: PTH111 - pathlib raises for a bad ~
    for path in recipe.parent / written, recipe.parent / expanded, expanded:
        if path.exists():
            return path
    # The loader looks for a model inside the dataset too, as it does for `--model 1`.
    return expanded if name == "model" else recipe.parent / expanded

"""Checking a setting's value against its declared type."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from splat_densify.errors import InputError


def typed_table(table: Mapping[str, Any], hints: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Check a table's keys and values. Both may be spelled as they are on the command line."""
    values = {}
    for key, value in table.items():
        name = field_name(key)
        if name not in hints:
            close = get_close_matches(name, hints, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"Its settings are {', '.join(hints)}."
            raise InputError(f"{key!r} is not a setting of {source}. {advice}")
        if name in values:
            raise InputError(f"{name!r} is given twice in {source}, in two spellings. Remove one.")
        values[name] = typed(_as_in_a_shell(value, hints[name]), hints[name], f"{key!r} in {source}")
    return values


def field_name(key: str) -> str:
    """The field that a key means: `max_size`, also for `max-size` and `--max-size`."""
    return key.removeprefix("--").replace("-", "_")


def typed(value: Any, hint: Any, what: str) -> Any:
    """`value` as the type `hint`: a number, switch, text, path or choice, which may be optional."""
    kinds = get_args(hint) or (hint,)
    if (value is None and type(None) in kinds) or value in _choices(hint):
        return value
    if Path in kinds and isinstance(value, str | Path):
        return Path(value)
    if str in kinds and isinstance(value, str):
        return value
    if isinstance(value, bool):
        if bool in kinds:
            return value
    elif int in kinds and isinstance(value, Integral):
        return int(value)
    elif float in kinds and isinstance(value, Real):
        if not math.isfinite(value):
            raise InputError(f"{what} is {value}, but it must be finite.")
        return float(value)
    words = {bool: "true or false", int: "a whole number", float: "a number", Path: "a path in quotes"}
    words[str] = "a word in quotes"
    expected = words.get(kinds[0]) or "one of " + ", ".join(_choices(hint))
    raise InputError(f"{what} is {value!r}, but it must be {expected}.")


def _choices(hint: Any) -> tuple[str, ...]:
    if get_origin(hint) is Literal:
        return get_args(hint)
    return tuple(choice for part in get_args(hint) for choice in _choices(part))


def _as_in_a_shell(value: Any, hint: Any) -> Any:
    """A shell has only words, so TOML's idea of a value's type gives way to the setting's own."""
    kinds = get_args(hint) or (hint,)
    if Path in kinds and type(value) in (int, date):  # folders such as 1 and 2024-05-01
        return str(value)
    if int in kinds and isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        if bool in kinds:
            return {"true": True, "false": False}.get(value.lower(), value)
        if kinds[0] in (int, float):
            with suppress(ValueError):
                return kinds[0](value)
    return value


def box_corners(text: str, flag: str) -> tuple[float, ...]:
    """The low corner and then the high one, from any two opposite corners as six numbers."""
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != 6 or any(map(math.isnan, numbers)):
        raise InputError(
            f"{flag} is {text!r}. Give auto, or two corners as six numbers: {flag}=-1,-1,-1,1,1,1"
        )
    return *map(min, numbers[:3], numbers[3:]), *map(max, numbers[:3], numbers[3:])

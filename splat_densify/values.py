"""The ranges that settings declare in their types, and the one check of a value against its type."""

import math
import warnings
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

from splat_densify.errors import InputError


class Range(NamedTuple):
    """For `Annotated`. A number whose type declares no range must be finite and at least 0."""

    holds: Callable[[Any], bool]
    words: str
    strict: bool = True  # otherwise a value outside it works, but is probably a mistake


def between(low: int, high: int) -> Range:
    return Range(lambda value: low <= value <= high, f"from {low:,} to {high:,}")


_ORDINARY = Range(lambda value: 0 <= value < math.inf, "at least 0, and finite")
_ABOVE_ZERO = Range(lambda value: 0 < value < math.inf, "above 0, and finite")
_AT_MOST_ONE = Range(lambda value: value <= 1, "at most 1")
_OF_THE_RUN = _AT_MOST_ONE._replace(words="at most 1, since it is a share of the run and not a step")

Positive = Annotated[float, _ABOVE_ZERO]
PositiveInt = Annotated[int, _ABOVE_ZERO]
Share = Annotated[float, _ORDINARY, _AT_MOST_ONE]
Decay = Annotated[float, _ABOVE_ZERO, _AT_MOST_ONE]
Opacity = Annotated[float, Range(lambda value: 0 < value < 1, "above 0 and below 1")]
BelowOne = Annotated[float, Range(lambda value: 0 <= value < 1, "at least 0 and below 1")]
Time = Annotated[float, _ORDINARY, _OF_THE_RUN]
TimeOrNever = Annotated[float, _ORDINARY, _OF_THE_RUN._replace(strict=False)]
UsuallyShare = Annotated[float, _ORDINARY, _AT_MOST_ONE._replace(strict=False)]

_WORDS = {
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    Path: "a path in quotes",
    str: "a word in quotes",
}


@cache
def hints_of(cls: type) -> dict[str, Any]:
    """The types of a class's fields, with their ranges."""
    return get_type_hints(cls, include_extras=True)


def check_fields(
    settings: Any, label: Callable[[str], str] = str, only: Container[str] | None = None
) -> None:
    """Refuse a dataclass that has a bad field, which the message calls `label(name)`.

    The fields become plain Python in place, since a checkpoint with a NumPy scalar could not be loaded.
    """
    for name, hint in hints_of(type(settings)).items():  # type: ignore[arg-type]
        if only is None or name in only:
            vars(settings)[name] = typed(getattr(settings, name), hint, label(name))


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
    """`value` as the type `hint`: a number in its range, switch, text, path or choice. It may be optional."""
    parts = list(_parts(hint))
    choices = [part for part in parts if isinstance(part, str)]
    if value is None and type(None) in parts:
        return None
    if isinstance(value, str) and (str in parts or value in choices):
        return value
    if isinstance(value, str | Path) and Path in parts:
        return Path(value)
    if isinstance(value, Real) and bool in parts and value in (0, 1):
        return bool(value)
    if isinstance(value, Real) and not isinstance(value, bool):
        if int in parts and (isinstance(value, Integral) or float(value).is_integer()):
            return _in_range(int(value), parts, what)  # type: ignore[call-overload]
        if float in parts:
            return _in_range(float(value), parts, what)
    expected = next((_WORDS[kind] for kind in _WORDS if kind in parts), f"one of {', '.join(choices)}")
    raise InputError(f"{what} is {value!r}, but it must be {expected}.")


def _in_range(number: float, parts: list[Any], what: str) -> float:
    for holds, words, strict in [part for part in parts if isinstance(part, Range)] or [_ORDINARY]:
        if holds(number):
            continue
        if strict:
            raise InputError(f"{what} is {number}, but it must be {words}.")
        warnings.warn(f"{what} is {number}, but it should be {words}.", stacklevel=1)
    return number


def _parts(hint: Any) -> Iterator[Any]:
    """The classes, choices and ranges in a type, out of their unions and annotations."""
    if not get_args(hint):
        yield hint
    for argument in get_args(hint):
        yield from _parts(argument)


def _as_in_a_shell(value: Any, hint: Any) -> Any:
    """A shell has only words, so TOML's idea of a value's type gives way to the setting's own."""
    parts = list(_parts(hint))
    if Path in parts and type(value) in (int, date):  # folders such as 1 and 2024-05-01
        return str(value)
    if isinstance(value, str) and bool in parts:
        return {"true": True, "false": False}.get(value.lower(), value)
    if isinstance(value, str) and (int in parts or float in parts):
        with suppress(ValueError):
            return float(value)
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

"""The ranges that tuned numbers declare in their types, and the one check of them."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from numbers import Real
from typing import Annotated, Any, NamedTuple, get_type_hints

from splat_densify.errors import InputError


class Range(NamedTuple):
    holds: Callable[[float], bool]
    words: str
    strict: bool = True  # otherwise a value outside it works, but is probably a mistake


_AT_MOST_ONE = Range(lambda value: value <= 1, "at most 1")
_ABOVE_ZERO = Range(lambda value: value > 0, "above 0")
_SHARE_WORDS = "at most 1, since it is a share of the run and not a step"

# Every number is finite and at least 0. These types ask for more.
Positive = Annotated[float, _ABOVE_ZERO]
PositiveInt = Annotated[int, _ABOVE_ZERO]
Share = Annotated[float, _AT_MOST_ONE]
Decay = Annotated[float, _ABOVE_ZERO, _AT_MOST_ONE]
Opacity = Annotated[float, Range(lambda value: 0 < value < 1, "above 0 and below 1")]
BelowOne = Annotated[float, Range(lambda value: value < 1, "below 1")]
Time = Annotated[float, _AT_MOST_ONE._replace(words=_SHARE_WORDS)]
TimeOrNever = Annotated[float, _AT_MOST_ONE._replace(words=_SHARE_WORDS, strict=False)]
UsuallyShare = Annotated[float, _AT_MOST_ONE._replace(strict=False)]


def check_ranges(tuning: Any) -> None:
    """Refuse a dataclass of numbers that has one outside its range."""
    for name, ranges in _ranges(type(tuning)).items():  # type: ignore[arg-type]
        value = getattr(tuning, name)
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise InputError(f"{name!r} in [tuning] is {value!r}, but it must be at least 0, and finite.")
        for holds, words, strict in ranges:
            if holds(float(value)):
                continue
            if strict:
                raise InputError(f"{name!r} in [tuning] is {value}, but it must be {words}.")
            warnings.warn(f"{name!r} in [tuning] is {value}, but it should be {words}.", stacklevel=1)


@cache
def _ranges(cls: type) -> dict[str, tuple[Range, ...]]:
    hints = get_type_hints(cls, include_extras=True)
    return {name: getattr(hint, "__metadata__", ()) for name, hint in hints.items()}

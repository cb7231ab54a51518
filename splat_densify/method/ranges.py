"""The tuning's names for what `values` holds."""

from typing import Any

from splat_densify.values import (  # noqa: F401
    BelowOne,
    Decay,
    Opacity,
    Positive,
    PositiveInt,
    Share,
    Time,
    TimeOrNever,
    UsuallyShare,
    check_fields,
)


def check_ranges(tuning: Any) -> None:
    check_fields(tuning, "{!r} in [tuning]".format)

"""A `ScoreStrategy`'s `state_dict`, and its fields as pickle and YAML store them."""

from collections.abc import Mapping
from typing import Any

import torch

from splat_densify.errors import InputError

FORMAT = 4

# Format 1 has no number, and is known by these keys.
_FORMAT_1 = (
    *("count", "grad2d", "grad2d_fourth", "sensitivity", "carried_count", "score_sums"),
    *("scene_scale", "seed"),
)
# What each later format added: columns, which an older state gets as zeros, and other entries.
_ADDED_COLUMNS = {2: ("backdrop",), 3: ("cover",)}
_ADDED_VALUES: dict[int, dict[str, Any]] = {2: {"highest_opacity": 0.0}, 4: {"frozen": None}}
# For each field added since the first release, the value that turns it off.
_ADDED_FIELDS = {"max_steps": None, "sampling": 0.0, "trained": False, "solid": False, "spatial_order": False}


def upgrade_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    """For `__setstate__`: the attributes of a strategy that any release pickled or dumped as YAML."""
    fields = {**_ADDED_FIELDS, **stored}
    if fields["reset_every"] is None:  # not given: 3,000 steps, and only without a budget
        fields["reset_every"] = -3000
    return fields


def upgrade_state(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A `state_dict` of any format up to today's, in today's format. `saved` is not changed."""
    if not isinstance(saved, Mapping):
        raise InputError(f"This is no state_dict of a ScoreStrategy: it is a {type(saved).__name__}.")
    number = saved.get("format", 1)
    if isinstance(number, int) and number > FORMAT:
        raise InputError(
            f"The strategy's state has format {number}, and this version reads up to {FORMAT}. Upgrade "
            "splat-densify to resume it."
        )
    if missing := [key for key in _FORMAT_1 if key not in saved]:
        raise InputError(f"This is no state_dict of a ScoreStrategy: it lacks {', '.join(missing)}.")
    if number not in range(1, FORMAT + 1):
        raise InputError(f"This is no state_dict of a ScoreStrategy: its format is {number!r}.")
    upgraded = {**saved, "format": FORMAT}
    for later in range(int(number) + 1, FORMAT + 1):
        upgraded |= _ADDED_VALUES.get(later, {})
        if saved["count"] is not None:  # there are no rows before the first step
            upgraded |= {key: torch.zeros_like(saved["count"]) for key in _ADDED_COLUMNS.get(later, ())}
    return upgraded

"""The state as plain values and tensors under a format number, and back from any earlier format."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from splat_densify.densify.host import State
from splat_densify.densify.state import COLUMNS, VALUES
from splat_densify.errors import InputError

# Format 1 has no number, and is known by these keys.
_FORMAT_1 = (
    *("count", "grad2d", "grad2d_fourth", "sensitivity", "carried_count", "score_sums"),
    *("scene_scale", "seed"),
)
# The columns and values that each later format added, and what an older state gets for them. These numbers
# are frozen: they let an old run go on as it would have, whatever a new run starts with.
_ADDED: dict[int, dict[str, Any]] = {
    2: {"backdrop": 0.0, "highest_opacity": 0.0},
    3: {"cover": 0.0},
    4: {"frozen": None},
}
FORMAT = max(_ADDED)


def save_state(state: State) -> dict[str, Any]:
    return {"format": FORMAT, **_saved_part(state)}


def load_state(state: State, saved: Mapping[str, Any]) -> None:
    """If `saved` is refused, `state` stays as it was."""
    loaded = _saved_part(upgrade(saved))
    for key in (*COLUMNS, *VALUES):
        state.pop(key, None)
    state.update(loaded)


def upgrade(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A saved state of any format up to today's, in today's format."""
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
    if number not in (1, *_ADDED):
        raise InputError(f"This is no state_dict of a ScoreStrategy: its format is {number!r}.")
    upgraded, rows = {**saved, "format": FORMAT}, saved["count"]  # no rows before the first step
    for later in range(int(number) + 1, FORMAT + 1):
        for key, old in _ADDED[later].items():
            if key not in COLUMNS or old is None:
                upgraded[key] = old
            elif rows is not None:
                upgraded[key] = torch.full_like(rows, old)
    return upgraded


def _saved_part(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _copy(state[key]) for key in (*COLUMNS, *VALUES) if key in state}


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return value.clone() if isinstance(value, Tensor) else value

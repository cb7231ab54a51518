"""The state as plain values and tensors, and back."""

from typing import Any

from torch import Tensor

from splat_densify.densify.host import State
from splat_densify.densify.state import COLUMNS, SUMS, VALUES
from splat_densify.errors import InputError

_SAVED = (*COLUMNS, *VALUES)


def save_state(state: State) -> dict[str, Any]:
    return {key: _copy(state[key]) for key in _SAVED if key in state}


def load_state(state: State, saved: dict[str, Any]) -> None:
    missing = [key for key in (*SUMS, "scene_scale", "seed") if key not in saved]
    if missing:
        raise InputError(f"This is no state_dict of a ScoreStrategy: it lacks {', '.join(missing)}.")
    for key in _SAVED:
        state.pop(key, None)
    state.update(save_state(saved))


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return value.clone() if isinstance(value, Tensor) else value

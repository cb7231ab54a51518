"""The state as plain values and tensors under a format number."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from splat_densify.densify.host import State
from splat_densify.densify.state import COLUMNS, VALUES
from splat_densify.stored.strategy import FORMAT, upgrade_state


def save_state(state: State) -> dict[str, Any]:
    return {"format": FORMAT, **_saved_part(state)}


def load_state(state: State, saved: Mapping[str, Any]) -> None:
    """If `saved` is refused, `state` stays as it was."""
    loaded = _saved_part(upgrade_state(saved))
    for key in (*COLUMNS, *VALUES):
        state.pop(key, None)
    state.update(loaded)


def _saved_part(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _copy(state[key]) for key in (*COLUMNS, *VALUES) if key in state}


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return value.clone() if isinstance(value, Tensor) else value

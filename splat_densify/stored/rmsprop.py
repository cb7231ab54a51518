"""An `RMSprop` that was pickled whole, or that has loaded a `state_dict`."""

from collections.abc import Callable
from typing import Any

# For each option added since the first release, the value that turns it off.
_ADDED_OPTIONS = {"drift": 0.0, "drift_alpha": 0.97, "max_step": 0.0}


def upgrade_rmsprop(optimizer: Any, own_rules: Callable[[Any, float], Any]) -> None:
    """Complete `optimizer` in place, at the end of its `__setstate__`, which `load_state_dict` calls too.

    Before 0.3.0, an optimiser held its model and its partner in attributes, where today it holds rules.
    `own_rules` makes those from a model and `axes_power`.
    """
    for group in optimizer.defaults, *optimizer.param_groups:
        for name, value in _ADDED_OPTIONS.items():
            group.setdefault(name, value)
    held = vars(optimizer)
    if "_rules" in held:
        return
    optimizer._rules = own_rules(held.pop("_own_axes", None), held.pop("_axes_power", 0.0))
    optimizer._anchoring = None
    for shN, sh0 in (optimizer, held.pop("_anchor", None)), (held.pop("_anchored", None), optimizer):
        # Each names the other, so the one that pickle completes second ties them.
        if hasattr(shN, "param_groups") and hasattr(sh0, "param_groups"):
            shN.anchor_to(sh0)

"""Bringing a checkpoint that an earlier version wrote up to date."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from splat_densify.kernels.upstream import DefaultStrategy
from splat_densify.train.settings.resolving import Settings, stored_strategy_fields
from splat_densify.train.settings.tuning import Tuning

FORMAT = 1
"""Raise it when a stored entry moves or changes its meaning, convert older files in `upgrade`, and keep a
half-finished run of the new format among the tests. A field that is only added needs `OLD_VALUES` alone."""

OLD_VALUES: dict[str, dict[str, Any]] = {
    "options": {},  # of `DatasetOptions`
    "settings": {  # of `Settings`
        **{"init": None, "background": None, "focus": None, "stereo_seeds": 0},
        **{"exposure": False, "exposure_spread": None, "refine_poses": False},
    },
    "tuning": {  # of `Tuning`
        **{"axes_power": 0.0, "depth_weight": 0.0, "empty_weight": 0.0, "coarse_until": 0.0},
        **{"exposure_rate": 0.0, "poses_rate": 0.0, "poses_start": 0.0, "correction_decay": 1.0},
        **{"own_turns": False, "anchor_colors": False, "drift": 0.0, "spread_views": False},
        **{"means_max_step": 0.0, "scales_max_step": 0.0, "skip_unseen": False},
        **{"pooled_views": 1, "pool_from": 0.0, "slope_weight": 0.0},
    },
    "strategy_fields": {"sampling": 0.0, "solid": False},  # of `ScoreStrategy`
}
"""For each field added since the first release, the value that does what runs did before the field existed.

Write the value itself and never refer to a default: defaults get retuned, and an old run must not follow."""

IF_DAMAGED = "Restore it from a copy, or start again with --overwrite."


class NewerCheckpoint(Exception):
    """The checkpoint holds something that this version does not know. The text says what."""


def upgrade(saved: dict[str, Any]) -> None:
    """Change the contents of a checkpoint, in place, to what this version would have stored for that run.

    Raises KeyError for a field that is missing and has no old value: today's default is never used.
    """
    if saved["format"] > FORMAT:
        raise NewerCheckpoint(f"format {saved['format']}, and this version reads up to {FORMAT}")
    known = _known_fields()
    for group, stored in _groups(saved["plan"]).items():
        for name, value in OLD_VALUES[group].items():
            stored.setdefault(name, value)
        if unknown := sorted(stored.keys() - known[group]):
            raise NewerCheckpoint(f"settings that this version does not know: {', '.join(unknown)}")
        # Which fields the strategy inherits depends on the installed gsplat, whose history is not ours.
        inherited = _names(DefaultStrategy) if group == "strategy_fields" else set()
        if missing := sorted(known[group] - inherited - stored.keys()):
            raise KeyError(", ".join(missing))
    saved["format"] = FORMAT


@contextmanager
def restoring() -> Iterator[None]:
    """Around `load_state_dict`. A missing entry is the checkpoint's fault. Other errors pass unchanged."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"The checkpoint is damaged: it lacks the entry {error}. {IF_DAMAGED}") from error


def _groups(plan: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    settings = plan["settings"]
    return {
        "options": plan["options"],
        "settings": settings,
        "tuning": settings["tuning"],
        "strategy_fields": settings["strategy_fields"],
    }


def _known_fields() -> dict[str, set[str]]:
    return {
        "options": _names(DatasetOptions) - {"max_size"} | {"downscale"},  # `max_size` is in the settings
        "settings": _names(Settings),
        "tuning": _names(Tuning),
        "strategy_fields": set(stored_strategy_fields()),
    }


def _names(cls: type) -> set[str]:
    return {field.name for field in fields(cls)}

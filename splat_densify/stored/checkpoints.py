"""The checkpoint of the command `train`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from splat_densify.errors import InputError
from splat_densify.stored.engine import upgrade_trainer

FORMAT = 2
"""Raise it when an entry moves or changes its meaning, and convert older files in `upgrade_checkpoint`.
A setting that is added or removed needs only `ADDED` or `REMOVED`."""

ADDED: dict[str, dict[str, Any]] = {
    "options": {"images": None, "as_is": True, "hold_out": "every"},  # of `DatasetOptions`
    "settings": {  # of `Settings`
        **{"init": None, "background": None, "focus": None, "stereo_seeds": 0},
        **{"exposure": False, "exposure_spread": None, "refine_poses": False, "depth_maps": {}},
    },
    "tuning": {  # of `Tuning`
        **{"axes_power": 0.0, "depth_weight": 0.0, "empty_weight": 0.0, "coarse_until": 0.0},
        **{"exposure_rate": 0.0, "poses_rate": 0.0, "poses_start": 0.0, "correction_decay": 1.0},
        **{"own_turns": False, "anchor_colors": False, "drift": 0.0, "spread_views": False},
        **{"means_max_step": 0.0, "scales_max_step": 0.0, "skip_unseen": False},
        **{"pooled_views": 1, "pool_from": 0.0, "slope_weight": 0.0, "strided_until": 0.0},
        **{
            "metric_depth_weight": 0.0,
            "relative_depth_weight": 0.0,
            "flat_weight": 0.0,
            "calm_colors": False,
        },
    },
    "strategy_fields": {"sampling": 0.0, "solid": False},  # of `ScoreStrategy`
}
"""For each setting added since the first release, the value that turns it off.

Never refer to a default here: defaults get retuned, and may not suit an old run's other numbers."""

REMOVED: dict[str, tuple[str, ...]] = {}
"""Under the same keys, the settings that a release stored and that no longer exist."""

IF_DAMAGED = "Restore it from a copy, or start again with --overwrite."


class NewerCheckpoint(Exception):
    """The checkpoint holds something that this version does not know. The text says what."""


def upgrade_checkpoint(saved: dict[str, Any]) -> None:
    """Change the contents of a checkpoint, in place, to what this version would have stored for that run."""
    if saved["format"] > FORMAT:
        raise NewerCheckpoint(f"format {saved['format']}, and this version reads up to {FORMAT}")
    saved["plan"] = {"lpips": False, "lpips_weights": None, "poses": {}, "held_out": None} | saved["plan"]
    saved["journal"].setdefault("compile_seconds", None)  # unknown: it is within "seconds"
    for group, stored in setting_groups(saved["plan"]).items():
        for name, value in ADDED[group].items():
            stored.setdefault(name, value)
        for name in REMOVED.get(group, ()):
            stored.pop(name, None)
    if saved["format"] < 2:
        saved["trainer"] = upgrade_trainer(saved["trainer"], saved["plan"]["settings"])
    saved["format"] = FORMAT


def setting_groups(plan: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The tables of a checkpoint's "plan" that hold settings, under the keys of `ADDED`."""
    settings = plan["settings"]
    return {
        "options": plan["options"],
        "settings": settings,
        "tuning": settings["tuning"],
        "strategy_fields": settings["strategy_fields"],
    }


@contextmanager
def restoring() -> Iterator[None]:
    """Around `load_state_dict`. A missing entry is the checkpoint's fault. Other errors pass unchanged."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"The checkpoint is damaged: it lacks the entry {error}. {IF_DAMAGED}") from error

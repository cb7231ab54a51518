"""Warnings of settings and optimisers that do not do what their user expects."""

import warnings

from splat_densify.densify.fields import StrategyFields
from splat_densify.densify.host import Optimizers
from splat_densify.kernels.upstream import DefaultStrategy


def warn_of_idle_fields(strategy: StrategyFields) -> None:
    """Name the fields of `DefaultStrategy` that were changed, but belong to something that is turned off."""
    switches = {
        "split='classic'": (strategy.split == "classic", ("grow_scale3d", "revised_opacity")),
        "reset_every above 0": (
            strategy._reset_every > 0,
            ("prune_scale3d", "prune_scale2d", "pause_refine_after_reset"),
        ),
        "refine_scale2d_stop_iter above 0": (
            strategy.refine_scale2d_stop_iter > 0,
            ("grow_scale2d", "prune_scale2d"),
        ),
    }
    for switch, (on, names) in switches.items():
        changed = [name for name in names if getattr(strategy, name) != getattr(DefaultStrategy, name)]
        if changed and not on:
            given = ", ".join(f"{name}={getattr(strategy, name)!r}" for name in changed)
            warnings.warn(f"ScoreStrategy ignores {given}: that applies only with {switch}.", stacklevel=3)


def warn_of_lost_method(optimizers: Optimizers) -> None:
    """Pickle and `deepcopy` drop an optimiser's hooks, and keep the key that `Method` put into its group."""
    for name, optimizer in optimizers.items():
        if "rate_factor" in optimizer.param_groups[0] and not hasattr(optimizer, "follow_step"):
            warnings.warn(
                f"The optimiser of {name!r} was copied from one of Method, and has lost its schedule, "
                "head and average. Attach a Method with start=False, and load the optimisers' state_dict().",
                stacklevel=3,
            )
            return

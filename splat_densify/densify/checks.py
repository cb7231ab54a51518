"""Settings that cannot work, or that do nothing."""

import math
import warnings
from numbers import Integral
from typing import Any, get_args

from splat_densify.choices import RankMode, ScalerName, ScoreName, SplitName
from splat_densify.densify.host import Optimizers
from splat_densify.densify.scores import Score, check_needs
from splat_densify.errors import InputError
from splat_densify.kernels.upstream import DefaultStrategy


def check_fields(strategy: Any) -> None:
    """Refuse a `ScoreStrategy` that has a field outside its range."""

    def require(name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise InputError(f"{name} must be {expected}, but is {getattr(strategy, name)!r}.")

    budget, alpha, score = strategy.budget, strategy.alpha, strategy.score
    require("budget", budget is None or _counts(budget), "a positive whole number of Gaussians, or None")
    steps = strategy.max_steps
    require("max_steps", steps is None or _counts(steps), "a positive whole number of steps, or None")
    require("alpha", alpha is None or 0 <= alpha < math.inf, "finite and not negative")
    for name in ("recycle", "backdrop", "fade", "prune_opa"):
        require(name, 0 <= getattr(strategy, name) < 1, "at least 0 and below 1")
    require("sampling", 0 <= strategy.sampling <= 1, "from 0 to 1")
    require("grow_grad2d", strategy.grow_grad2d >= 0, "at least 0")
    require("refine_start_iter", math.isfinite(strategy.refine_start_iter), "a step")
    require("refine_stop_iter", strategy.refine_stop_iter > -math.inf, "a step")
    require("refine_every", 0 <= strategy.refine_every < math.inf, "a number of steps")
    require("reset_every", strategy.reset_every >= 0, "a number of steps, or 0 for never")
    for name, choices in (("scaler", ScalerName), ("split", SplitName), ("ranks", RankMode)):
        require(name, getattr(strategy, name) in get_args(choices), f"one of {', '.join(get_args(choices))}")
    known = isinstance(score, Score) or score in (*get_args(ScoreName), None)
    require("score", known, f"one of {', '.join(get_args(ScoreName))}, None or a densify.Score object")
    if isinstance(score, Score):
        check_needs(score)


def _counts(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def warn_of_idle_fields(strategy: Any) -> None:
    """Name the fields of `DefaultStrategy` that were changed, but belong to something that is turned off."""
    switches = {
        "split='classic'": (strategy.split == "classic", ("grow_scale3d", "revised_opacity")),
        "reset_every above 0": (
            strategy.reset_every > 0,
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

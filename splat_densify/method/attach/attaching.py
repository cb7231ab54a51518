"""`Method.attach`: the method in a host's own loop."""

import math
import warnings
from typing import Any

from splat_densify.densify import ScoreStrategy
from splat_densify.densify.host import Optimizers, Params, check_params
from splat_densify.errors import InputError
from splat_densify.method.attach.host import Host
from splat_densify.method.attach.start import measure, read_cameras, restart
from splat_densify.method.blueprint import Blueprint


def attach(
    method: Blueprint,
    params: Params,
    optimizers: Optimizers,
    strategy: Any,
    cameras: Any,
    start: bool,
    scene: Any = None,
) -> Blueprint:
    """Returns the blueprint that the run follows, which for a trained start has other numbers."""
    if not isinstance(strategy, ScoreStrategy):  # so that a host's other presets stay what they were
        warnings.warn(
            f"Method.attach() changes nothing: the strategy is a {type(strategy).__name__}, not a "
            "ScoreStrategy.",
            stacklevel=3,
        )
        return method
    check_params(params, optimizers)
    if strategy.trained:
        method = method.for_trained_start()
    if method.rounds.first >= method.updates > 1:
        raise InputError(
            f"With this refine_start and refine_every, the first round would follow update "
            f"{method.rounds.first + 1:,}, but the run has {method.updates:,}. Both are shares of the run."
        )
    poses = read_cameras(cameras, params["means"].device)
    radius, depth = measure(poses, params["means"].detach().float())
    if start and not strategy.trained:
        restart(params, optimizers, strategy, method.tuning, poses, depth, scene)
    elif len(params["means"]) > (strategy.budget or math.inf):
        strategy.trained = True  # or it would be thinned at random
    for name, value in method.strategy_fields().items():
        if name != "reset_every" or strategy.budget is not None:  # without a budget, resets limit growth
            setattr(strategy, name, value)

    Host(method, params, optimizers, method.tuning.extent(radius, depth))
    return method

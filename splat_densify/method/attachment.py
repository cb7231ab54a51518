"""`Method.attach`: the method in a host's own loop."""

import math
import warnings
from typing import Any

from splat_densify.densify import ScoreStrategy
from splat_densify.densify.host import Optimizers, Params, check_params, holding_group
from splat_densify.errors import InputError
from splat_densify.method.blueprint import Blueprint
from splat_densify.method.driving.clock import Clock
from splat_densify.method.driving.driver import TUNED_AS, Driver
from splat_densify.method.driving.earlier import EarlierRun
from splat_densify.method.host_start import measure, read_cameras, restart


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
    then = method.for_earlier_run()
    if strategy.trained:
        method, then = method.for_trained_start(), then.for_trained_start()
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

    live: Any = params
    extent, drivers = method.tuning.extent(radius, depth), {}
    for name in params:
        if not params[name].requires_grad:
            continue
        tuned = TUNED_AS.get(name, name)
        if hasattr(method.tuning, f"{tuned}_rate"):
            rate = method.rate(tuned, extent)
        else:
            group: Any = holding_group(optimizers[name], params[name])
            rate = float(group["lr"])
        optimizers[name] = method.build_optimizer(name, live, rate)
        drivers[tuned] = Driver(
            method, name, live, optimizers[name], extent, EarlierRun(method, then, strategy)
        )
    if {"sh0", "shN"} <= drivers.keys() and method.anchor(drivers["sh0"].optimizer, drivers["shN"].optimizer):
        drivers["shN"].also_moves = drivers["sh0"]
    Clock(list(drivers.values()), method.updates)
    return method

"""`Method.attach`: the method in a host's own loop."""

import math
import warnings
from typing import TYPE_CHECKING, Any

from splat_densify.densify import ScoreStrategy
from splat_densify.densify.host import Optimizers, Params, check_params, holding_group
from splat_densify.method.host_start import measure, read_cameras, restart
from splat_densify.method.self_driving import FoldedHead, SelfDriving

if TYPE_CHECKING:
    from splat_densify.method.method import Method

_TUNED_AS = {"features_dc": "sh0", "features_rest": "shN"}  # nerfstudio's names


def attach(
    method: "Method",
    params: Params,
    optimizers: Optimizers,
    strategy: Any,
    cameras: Any,
    start: bool,
    scene: Any = None,
) -> None:
    if not isinstance(strategy, ScoreStrategy):  # so that a host's other presets stay what they were
        warnings.warn(
            f"Method.attach() changes nothing: the strategy is a {type(strategy).__name__}, not a "
            "ScoreStrategy.",
            stacklevel=3,
        )
        return
    check_params(params, optimizers)
    if strategy.trained:
        method = method.for_trained_start()
    poses = read_cameras(cameras, params["means"].device)
    extent = method.tuning.extent(*measure(poses, params["means"].detach()))
    if start and not strategy.trained:
        restart(params, optimizers, strategy, method.tuning, poses, scene)
    elif len(params["means"]) > (strategy.budget or math.inf):
        strategy.trained = True  # or it would be thinned at random
    for name, value in method.strategy_fields().items():
        if name != "reset_every" or strategy.budget is not None:  # without a budget, resets limit growth
            setattr(strategy, name, value)

    live: Any = params
    drivers = {}
    for name in params:
        if not params[name].requires_grad:
            continue
        if hasattr(method.tuning, f"{_TUNED_AS.get(name, name)}_rate"):
            rate = method.rate(_TUNED_AS.get(name, name), extent)
        else:
            group: Any = holding_group(optimizers[name], params[name])
            rate = group["lr"]
        optimizers[name] = method.build_optimizer(name, live, rate)
        head = FoldedHead(method, params[name].device) if name == "opacities" else None
        drivers[_TUNED_AS.get(name, name)] = SelfDriving(method, name, optimizers[name], head)
    if {"sh0", "shN"} <= drivers.keys() and method.anchor(drivers["sh0"].optimizer, drivers["shN"].optimizer):
        drivers["shN"].idle_updates += 1  # its step would change sh0, whose average is complete by then

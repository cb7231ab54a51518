"""One of each public object that a host may pickle, as far as the installed release has it."""

import torch

import splat_densify
from splat_densify import densify, optim


def step(params, optimizers):
    sum(param.sin().sum() for param in params.values()).backward()
    for optimizer in optimizers.values():
        optimizer.step()
        optimizer.zero_grad()


def public_objects():
    torch.manual_seed(0)
    shapes = {"means": (3,), "quats": (4,), "scales": (3,), "sh0": (1, 3), "shN": (3, 3)}
    params = torch.nn.ParameterDict({name: torch.randn(4, *shape) for name, shape in shapes.items()})
    optimizers = {name: optim.RMSprop([param], 0.01, momentum=0.5) for name, param in params.items()}
    schedules = [
        optim.ExponentialResettingLR(optimizers["means"], 0.5, 3),
        optim.TriangularLR(optimizers["quats"], 4, 0.1, 1, 0.9),
    ]
    step(params, optimizers)
    objects = {
        "params": params,
        "optimizers": optimizers,
        "schedules": schedules,
        "head": optim.ScalarScale(0.7),
        "sparsity": optim.SHSparsity(optimizers["shN"], 0.5),
        "accumulator": optim.GradientAccumulator(params, "upgrad"),
        "scaler": densify.GaussianScoreScaler(),
        "strategy": densify.ScoreStrategy(budget=77, score=densify.Score()),
    }
    if hasattr(optim, "TailAverage"):
        objects["average"] = optim.TailAverage(params, 0, 2)
        objects["average"].after_update(1)
    if hasattr(densify, "RegionScore"):
        region = densify.RegionScore
        objects["regions"] = [region.box((0, 0, 0), (9, 9, 9)), region.ball((0, 0, 0), 1.5)]
    if hasattr(splat_densify, "Method"):
        objects["method"] = splat_densify.Method(500, tuning={"means_rate": 0.003})
    return objects

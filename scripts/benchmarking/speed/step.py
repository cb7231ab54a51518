"""A training step on the CPU, ready to be timed: render, loss, gradients and optimiser."""

import time
from pathlib import Path
from typing import Any

from splat_densify.data.dataset import Dataset
from splat_densify.kernels.threads import reserve_cores
from splat_densify.train.config import TrainConfig
from splat_densify.train.settings import resolve
from splat_densify.train.settings.tuning import NO_SHAPING, WHOLE_PHOTOS
from splat_densify.train.trainer import Trainer

WARM_UP, TIMED = 10, 50  # steps
PLAIN = {"slope_weight": 0.0, "pooled_views": 1} | NO_SHAPING | WHOLE_PHOTOS


def start(dataset: Dataset, max_size: int, degree: int, init: Path | None = None, **tuning: float) -> Trainer:
    """The rates of a standard run. `degree` is 0 or 3 throughout the timed steps, which have no round.

    From the cloud, a step is the plain one that other trainers take. From `init`, it has all of our own work.
    """
    config = TrainConfig(
        dataset=dataset.root,
        out=Path(),
        steps=30_000,
        budget=None if init else len(dataset.points),
        max_size=max_size,
        init=init,
        strategy="score" if init else "none",
        exposure="off",
        stereo="off",
        tuning={"sh_degree_every": 0.0 if degree else 1.0, **({} if init else PLAIN), **tuning},
    )
    trainer = Trainer(dataset, resolve(config, dataset))
    trainer.views.preload(range(WARM_UP + TIMED))
    with reserve_cores():
        for _ in range(WARM_UP):
            trainer.step()
    return trainer


def step_ms(trainer: Any, threads: int, steps: int = TIMED) -> float:
    with reserve_cores(threads):
        began = time.perf_counter()
        for _ in range(steps):
            trainer.step()
        return (time.perf_counter() - began) / steps * 1000

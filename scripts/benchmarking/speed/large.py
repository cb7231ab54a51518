"""The step of a large model: in our trainer, and in gsplat's loop with and without `Method`."""

import gc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from benchmarking.gpu.plain_gsplat import PlainTrainer
from benchmarking.runs import markdown
from benchmarking.speed.step import TIMED, WARM_UP, step_ms
from splat_densify.data.dataset import load_dataset
from splat_densify.kernels.threads import reserve_cores
from splat_densify.train.config import TrainConfig
from splat_densify.train.model import draw
from splat_densify.train.settings import resolve
from splat_densify.train.settings.tuning import WHOLE_PHOTOS
from splat_densify.train.trainer import Trainer

_MODEL, _GROWING_STEPS = 385_000, 300


def large(scene: Path, max_size: int, repeats: int) -> str:
    """A large model from a short run, with all of the strategy's work. The contenders take turns."""
    dataset = load_dataset(scene).with_max_size(max_size)
    config = TrainConfig(
        dataset=scene, out=Path(), budget=_MODEL, max_size=max_size, exposure="off", stereo="off"
    )
    trainer = Trainer(dataset, resolve(replace(config, steps=_GROWING_STEPS), dataset))
    with reserve_cores():
        while not trainer.done:
            trainer.step()
    model = {name: values.detach() for name, values in trainer.gaussians().items()}
    views, count = [trainer.view(index) for index in dataset.train[:20]], len(model["means"])
    shown = fmean(float(draw(model, view).info["radii"][..., 0].count_nonzero()) for view in views)

    def ours(values: dict[str, Tensor]) -> Trainer:
        class FromModel(Trainer):
            def start_values(self) -> dict[str, Tensor]:
                return values

        tuning = {"sh_degree_every": 0.0, "pooled_views": 1} | WHOLE_PHOTOS
        flags = replace(config, steps=30_000, budget=len(values["means"]), tuning=tuning)
        return FromModel(dataset, resolve(flags, dataset))

    def host(shuffled: bool = True, **options: Any) -> PlainTrainer:
        """A host's rows are in no order, unless it sets `spatial_order`."""
        order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        start = {name: values[order] if shuffled else values for name, values in model.items()}
        return PlainTrainer(
            start, ours(model).views, trainer.frame, trainer.device, least_degree=3, **options
        )

    more = torch.arange(round(9 * (count - shown))) % count
    aside = {name: torch.cat([values, values[more]]) for name, values in model.items()}
    aside["means"][count:] -= 1000 * torch.stack([view.viewmat[0, 2, :3] for view in views]).mean(0)
    builders: dict[str, Callable[[], Any]] = {
        "gsplat's loop, with fused Adam": lambda: host(fused_adam=True),
        "gsplat's loop under `Method`": lambda: host(tuning={"pooled_views": 1}),
        "the same, with `spatial_order`": lambda: host(shuffled=False, tuning={"pooled_views": 1}),
        "our trainer": lambda: ours(model),
        f"our trainer, with {len(more):,} more out of view": lambda: ours(aside),
    }
    times: dict[str, list[float]] = {name: [] for name in builders}
    for name, build in [*builders.items()] * repeats:
        gc.collect()
        timed = build()
        timed.views.preload(range(WARM_UP + TIMED))
        step_ms(timed, torch.get_num_threads(), WARM_UP)
        times[name].append(step_ms(timed, torch.get_num_threads()))
        del timed
    rows = [[name, f"{min(own):.0f}"] for name, own in times.items()]
    return markdown([f"{count:,} Gaussians, {shown / count:.0%} in view", "ms a step"], rows)

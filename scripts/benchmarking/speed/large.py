"""How a step grows with the model, with the photos, and with what is out of view."""

import gc
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image

from benchmarking.runs import markdown
from benchmarking.speed.step import PLAIN, TIMED, WARM_UP, step_ms
from splat_densify.data.dataset import load_dataset
from splat_densify.kernels.threads import reserve_cores
from splat_densify.train.config import TrainConfig
from splat_densify.train.memory import peak_bytes
from splat_densify.train.model import draw
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer
from splat_densify.train.views import View

_MODEL, _GROWING_STEPS = 385_000, 300


def _grown(scene: Path, count: int, width: int) -> tuple[float, float]:
    """Milliseconds and MiB, with the cloud resampled to `count` points and the photos resized to `width`."""
    dataset, rng = load_dataset(scene), np.random.default_rng(0)
    chosen = rng.integers(len(dataset.points), size=count)
    jitter = (
        rng.normal(size=(count, 3)) * 0.01 * np.median(abs(dataset.points - np.median(dataset.points, 0)))
    )
    dataset = replace(dataset, points=dataset.points[chosen] + jitter, colors=dataset.colors[chosen])
    config = TrainConfig(
        dataset=scene,
        out=Path(),
        budget=count,
        strategy="none",
        stereo="off",
        tuning={"sh_degree_every": 0.0, **PLAIN},
    )
    trainer = Trainer(dataset, resolve(replace(config, steps=30_000), dataset))

    def resized(view: View) -> View:
        zoom = width / view.rgb.shape[1]
        photo = Image.fromarray(view.rgb.numpy()).resize((width, int(view.rgb.shape[0] * zoom)))
        return replace(
            view, rgb=torch.from_numpy(np.array(photo)), K=view.K * torch.tensor([[zoom], [zoom], [1]])
        )

    trainer.views = [resized(trainer.views[i]) for i in range(12)]  # type: ignore[assignment]
    threads = torch.get_num_threads()
    step_ms(trainer, threads, 2)
    return step_ms(trainer, threads, 10), peak_bytes(trainer.device)["memory"] / 2**20


def growth(scene: Path) -> str:
    rows = []
    for count, width in (100_000, 410), (1_000_000, 410), (100_000, 1297), (1_000_000, 1297):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            ms, memory = process.submit(_grown, scene, count, width).result()
        rows.append([f"{count:,}", str(width), f"{ms:.0f}", f"{memory:,.0f}"])
    return markdown(["Gaussians", "width, px", "ms a step", "peak MiB"], rows)


def in_view(scene: Path, max_size: int) -> str:
    """A large model from a short run, with all of the strategy's work; then with copies of it far away."""
    dataset = load_dataset(scene).with_max_size(max_size)
    config = TrainConfig(
        dataset=scene, out=Path(), budget=_MODEL, max_size=max_size, exposure="off", stereo="off"
    )
    trainer = Trainer(dataset, resolve(replace(config, steps=_GROWING_STEPS), dataset))
    with reserve_cores():
        while not trainer.done:
            trainer.step()
    model = {name: values.detach() for name, values in trainer.gaussians().items()}
    shown = fmean(
        float(draw(model, trainer.views[i]).info["radii"][..., 0].count_nonzero()) for i in range(20)
    )

    def row(name: str, values: dict[str, torch.Tensor], skip_unseen: bool) -> list[str]:
        class FromModel(Trainer):
            def start_values(self) -> dict[str, torch.Tensor]:
                return values

        gc.collect()
        tuning = {"sh_degree_every": 0.0, "coarse_until": 0.0, "pooled_views": 1, "skip_unseen": skip_unseen}
        count, threads = len(values["means"]), torch.get_num_threads()
        timed = FromModel(
            dataset, resolve(replace(config, steps=30_000, budget=count, tuning=tuning), dataset)
        )
        timed.views.preload(range(WARM_UP + TIMED))
        step_ms(timed, threads, WARM_UP)
        return [name, f"{count:,}", f"{shown / count:.0%}", f"{step_ms(timed, threads):.0f}"]

    count = len(model["means"])
    shuffled, more = torch.randperm(count), torch.arange(round(9 * (count - shown))) % count
    aside = {name: torch.cat([values, values[more]]) for name, values in model.items()}
    aside["means"][count:] -= 1000 * torch.stack(
        [trainer.views[i].viewmat[0, 2, :3] for i in range(20)]
    ).mean(0)
    rows = [
        row("every row, in random order", {name: values[shuffled] for name, values in model.items()}, False),
        row("the rows in view", model, True),
        row("the same, with ten times as many out of view", aside, True),
    ]
    return markdown(["a step works on", "Gaussians", "in view", "ms"], rows)

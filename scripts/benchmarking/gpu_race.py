"""Whole runs on a GPU: how long each trainer takes, and the held-out quality at which it ends."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from benchmarking.gpu_steps import seconds, settings_for
from benchmarking.plain_gsplat import PlainTrainer, plain_start
from splat_densify.data.dataset import Dataset
from splat_densify.data.splats import Splats
from splat_densify.train.evaluation import evaluate
from splat_densify.train.frame import frame_of
from splat_densify.train.model import to_splats
from splat_densify.train.trainer import Trainer
from splat_densify.train.views import ViewFeed

HEADER = ["trainer", "steps", "Gaussians", "seconds", "PSNR", "SSIM", "peak MiB"]


def plain_run(dataset: Dataset, device: torch.device, steps: int, resets: bool) -> list[str]:
    frame = frame_of(dataset)
    views = ViewFeed(dataset, frame, 0, device)
    start = plain_start(dataset, frame, settings_for(dataset, device))
    trainer = PlainTrainer(start, views, frame, device, resets=resets)
    name = "plain gsplat" + (", with opacity resets" if resets else "")
    return _row(name, trainer, steps, lambda: to_splats(trainer.params, frame), dataset, device)


def our_run(dataset: Dataset, device: torch.device, steps: int, budget: int, seed: int) -> list[str]:
    trainer = Trainer(
        dataset, replace(settings_for(dataset, device, steps=steps, budget=budget), seed=seed), device
    )
    return _row(f"splat-densify, seed {seed}", trainer, steps, trainer.splats, dataset, device)


def _row(
    name: str, trainer: Any, steps: int, result: Callable[[], Splats], dataset: Dataset, device: torch.device
) -> list[str]:
    """The time is that of the steps alone, with the photos decoded beforehand."""
    trainer.views.preload(range(steps))
    torch.cuda.reset_peak_memory_stats()
    taken = seconds(trainer.step, steps)
    peak = torch.cuda.max_memory_allocated() / 2**20
    scores = evaluate(result(), dataset, device)
    row = [name, f"{steps:,}", f"{scores['gaussians']:,}", f"{taken:.1f}"]
    row += [f"{scores['psnr']:.2f}", f"{scores['ssim']:.4f}", f"{peak:,.0f}"]
    print(", ".join(f"{title} {value}" for title, value in zip(HEADER, row, strict=True)), flush=True)
    return row

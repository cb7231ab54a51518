"""Whole runs on a GPU: how long each trainer takes, and the held-out quality at which it ends."""

import gc
from collections.abc import Callable

import torch

from benchmarking.gpu_steps import OURS, PLAIN, seconds, settings_for
from benchmarking.plain_gsplat import EARLY_STEPS, STEPS, PlainTrainer, plain_start
from splat_densify.data.dataset import Dataset
from splat_densify.data.splats import Splats
from splat_densify.train.evaluation import evaluate
from splat_densify.train.frame import frame_of
from splat_densify.train.model import to_splats
from splat_densify.train.trainer import Trainer
from splat_densify.train.views import ViewFeed

HEADER = ["trainer", "steps", "Gaussians", "seconds", "PSNR", "SSIM", "peak MiB"]


def plain_run(dataset: Dataset, device: torch.device) -> list[list[str]]:
    frame = frame_of(dataset)
    start = plain_start(dataset, frame, settings_for(dataset, device))
    trainer = PlainTrainer(start, ViewFeed(dataset, frame, 0, device), frame, device)
    return _rows(
        PLAIN, trainer, (EARLY_STEPS, STEPS), lambda: to_splats(trainer.params, frame), dataset, device
    )


def our_run(dataset: Dataset, device: torch.device, steps: int, budget: int, seed: int) -> list[list[str]]:
    trainer = Trainer(dataset, settings_for(dataset, device, steps=steps, budget=budget, seed=seed), device)
    return _rows(f"{OURS}, seed {seed}", trainer, (steps,), trainer.splats, dataset, device)


def _rows(
    name: str,
    trainer: Trainer | PlainTrainer,
    stops: tuple[int, ...],
    result: Callable[[], Splats],
    dataset: Dataset,
    device: torch.device,
) -> list[list[str]]:
    """A row for each of `stops`. The time is that of the steps alone, with the photos decoded beforehand."""
    trainer.views.preload(range(stops[-1]))
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    rows, taken = [], 0.0
    for stop in stops:
        taken += seconds(trainer.step, stop - trainer.steps_done)
        peak = torch.cuda.max_memory_allocated() / 2**20
        scores = evaluate(result(), dataset, device)
        quality = f"{scores['psnr']:.2f}", f"{scores['ssim']:.4f}"
        rows.append([name, f"{stop:,}", f"{scores['gaussians']:,}", f"{taken:.1f}", *quality, f"{peak:,.0f}"])
        print("; ".join(map(" ".join, zip(HEADER, rows[-1], strict=True))), flush=True)
    return rows

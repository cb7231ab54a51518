"""Whole runs on a GPU: how long each trainer takes, and the held-out quality at which it ends."""

import gc
import time
from pathlib import Path

import torch

from benchmarking.gpu.plain_gsplat import EARLY_STEPS, STEPS, PlainTrainer, plain_start
from benchmarking.gpu.steps import OURS, PLAIN, seconds, settings_for
from splat_densify.data.dataset import Dataset
from splat_densify.data.splats import Splats
from splat_densify.errors import InputError
from splat_densify.files import atomic_write
from splat_densify.train.evaluation import evaluate
from splat_densify.train.frame import frame_of
from splat_densify.train.model import to_splats
from splat_densify.train.trainer import Trainer
from splat_densify.train.views import ViewFeed

HEADER = ["trainer", "steps", "Gaussians", "seconds", "PSNR", "SSIM", "peak MiB"]
_STEPS_AT_A_TIME = 500


def plain_run(dataset: Dataset, device: torch.device, deadline: float, progress: Path) -> list[list[str]]:
    """gsplat's whole run. Once `time.monotonic()` passes `deadline`, it is saved in `progress` to go on."""
    frame = frame_of(dataset)
    saved = torch.load(progress, "cpu", weights_only=True) if progress.exists() else None
    if saved and saved["dataset"] != dataset.fingerprint:
        raise InputError(f"{progress} holds a run on another dataset. Delete it, or give another --progress.")
    start = saved["params"] if saved else plain_start(dataset, frame, settings_for(dataset, device))
    trainer = PlainTrainer(start, ViewFeed(dataset, frame, 0, device), frame, device)
    if saved:
        trainer.load_state_dict(saved)
    rows, taken = (saved["rows"], saved["seconds"]) if saved else ([], 0.0)
    _prepare(trainer.views, STEPS)
    while trainer.steps_done < STEPS:
        taken += seconds(trainer.step, _STEPS_AT_A_TIME)
        if trainer.steps_done in (EARLY_STEPS, STEPS):
            splats = to_splats(trainer.params, frame)
            rows.append(_row(PLAIN, trainer.steps_done, taken, splats, dataset, device))
        if trainer.steps_done < STEPS and time.monotonic() > deadline:
            progress.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(progress) as file:
                so_far = {"dataset": dataset.fingerprint, "rows": rows, "seconds": taken}
                torch.save(trainer.state_dict() | so_far, file)
            print(f"Out of time at step {trainer.steps_done:,} of {STEPS:,}. Run the same command to go on.")
            return rows
    progress.unlink(missing_ok=True)
    return rows


def our_run(dataset: Dataset, device: torch.device, steps: int, budget: int, seed: int) -> list[str]:
    trainer = Trainer(dataset, settings_for(dataset, device, steps=steps, budget=budget, seed=seed), device)
    _prepare(trainer.views, steps)
    taken = trainer.stereo_seconds + seconds(trainer.step, trainer.settings.updates)
    return _row(f"{OURS}, seed {seed}", steps, taken, trainer.splats(), dataset, device)


def _prepare(views: ViewFeed, steps: int) -> None:
    """A run's time is that of its steps and its stereo alone, and its memory peak is its own."""
    views.preload(range(steps))
    gc.collect()
    torch.cuda.reset_peak_memory_stats()


def _row(
    name: str, steps: int, taken: float, splats: Splats, dataset: Dataset, device: torch.device
) -> list[str]:
    peak = torch.cuda.max_memory_allocated() / 2**20
    scores = evaluate(splats, dataset, device)
    quality = f"{scores['psnr']:.2f}", f"{scores['ssim']:.4f}"
    row = [name, f"{steps:,}", f"{scores['gaussians']:,}", f"{taken:.1f}", *quality, f"{peak:,.0f}"]
    print("; ".join(map(" ".join, zip(HEADER, row, strict=True))), flush=True)
    return row

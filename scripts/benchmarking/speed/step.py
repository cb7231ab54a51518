"""The speed of a whole training step on the CPU: render, loss, gradients and optimiser. Use a quiet machine.

python scripts/benchmark.py speed CALITERRA --opensplat PATH/TO/opensplat
python scripts/benchmark.py speed GARDEN --parts growth
"""

import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from benchmarking.runs import markdown
from splat_densify.data.capture.colmap import open_model
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.errors import InputError
from splat_densify.kernels.jit import kernel
from splat_densify.kernels.memory import load, store
from splat_densify.kernels.simd import fma
from splat_densify.kernels.threads import reserve_cores
from splat_densify.optim.rmsprop.cpu import anchor as fused_anchor
from splat_densify.optim.rmsprop.cpu import own_axes as fused_own_axes
from splat_densify.optim.rmsprop.cpu import plain as fused_rmsprop
from splat_densify.render.cpu import autograd, loss, pipeline, raster
from splat_densify.train.config import TrainConfig
from splat_densify.train.memory import peak_bytes
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer
from splat_densify.train.views import View

WARM_UP, TIMED = 10, 50  # steps
PLAIN = {"depth_weight": 0.0, "coarse_until": 0.0}
# Vector instructions of arithmetic, comparison and selection in the inner loops, for each block of pixels.
OPERATIONS = {"blend": 27, "blend_backward": 54}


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
        tuning={"sh_degree_every": 0.0 if degree else 1.0, **({} if init else PLAIN), **tuning},
    )
    trainer = Trainer(dataset, resolve(config, dataset))
    trainer.views.preload(range(WARM_UP + TIMED))
    with reserve_cores():
        for _ in range(WARM_UP):
            trainer.step()
    return trainer


def step_ms(trainer: Trainer, threads: int, steps: int = TIMED) -> float:
    with reserve_cores(threads):
        began = time.perf_counter()
        for _ in range(steps):
            trainer.step()
        return (time.perf_counter() - began) / steps * 1000


def opensplat_ms(binary: Path, scene: Path, dataset: Dataset, max_size: int) -> float:
    """By the times at which it reports steps. Its harmonics stay at degree 0 this early."""
    factor = max(dataset.cameras[0].width, dataset.cameras[0].height) / max_size
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--cpu", "-n", str(WARM_UP + TIMED), "-d", str(factor), "--num-downscales", "0"]
        flags += ["--warmup-length", "100000", "-o", f"{folder}/splat.ply"]
        with subprocess.Popen([binary, scene, *flags], stdout=subprocess.PIPE, text=True) as process:
            reports = (line.split()[1] for line in process.stdout or () if line.startswith("Step "))
            times = {int(step.rstrip(":")): time.perf_counter() for step in reports}
    if process.returncode:
        raise InputError(f"{binary} ended with status {process.returncode}.")
    return (times[WARM_UP + TIMED] - times[WARM_UP]) / TIMED * 1000


def peer(scene: Path, max_size: int, opensplat: Path | None, repeats: int) -> str:
    """OpenSplat's start: every point, duplicates too, at opacity 0.1, each reaching its neighbours."""
    model, threads = open_model(scene).model, torch.get_num_threads()
    dataset = replace(load_dataset(scene), points=model.points, colors=model.colors).with_max_size(max_size)
    theirs = opensplat and opensplat_ms(opensplat, scene, load_dataset(scene), max_size)
    rows = [["OpenSplat --cpu, SH degree 0", "", f"{theirs:.0f}", "", ""]] if theirs else []
    for degree in 0, 3:
        fresh = partial(start, dataset, max_size, degree, start_opacity=0.1, start_scale=1.0)
        times = [[step_ms(fresh(), n) for n in (1, threads)] for _ in range(repeats)]
        one, many = (median(column) for column in zip(*times, strict=True))
        ratios = f"{one / many:.2f}", f"{theirs / many:.1f}" if theirs else ""
        rows.append([f"splat-densify, SH degree {degree}", f"{one:.1f}", f"{many:.1f}", *ratios])
    header = [
        f"{len(dataset.points):,} Gaussians",
        "1 thread, ms",
        f"{threads} threads, ms",
        "gain",
        "times OpenSplat",
    ]
    return markdown(header, rows)


@kernel
def _multiply_add(values: np.ndarray, rounds: int) -> None:
    """Ten independent chains, enough to hide the instruction's latency."""
    k = load(values, 0)
    a, b, c, d, e, f, g, h, i, j = k + 1, k + 2, k + 3, k + 4, k + 5, k + 6, k + 7, k + 8, k + 9, k + 10
    for _ in range(rounds):
        a, b, c, d, e = fma(a, k, k), fma(b, k, k), fma(c, k, k), fma(d, k, k), fma(e, k, k)
        f, g, h, i, j = fma(f, k, k), fma(g, k, k), fma(h, k, k), fma(i, k, k), fma(j, k, k)
    store(values, 0, a + b + c + d + e + f + g + h + i + j)


@kernel
def _multiply_add_few(values: np.ndarray, rounds: int) -> None:
    """Six chains: with AVX2, ten would not fit into the registers."""
    k = load(values, 0)
    a, b, c, d, e, f = k + 1, k + 2, k + 3, k + 4, k + 5, k + 6
    for _ in range(rounds):
        a, b, c, d, e, f = fma(a, k, k), fma(b, k, k), fma(c, k, k), fma(d, k, k), fma(e, k, k), fma(f, k, k)
    store(values, 0, a + b + c + d + e + f)


def peak_operations_per_second() -> float:
    rates = []
    for chains, loop in (10, _multiply_add), (6, _multiply_add_few):
        loop(np.full(16, 0.5, np.float32), 1)
        began, rounds = time.perf_counter(), 100_000_000
        loop(np.full(16, 0.5, np.float32), rounds)
        rates.append(chains * rounds / (time.perf_counter() - began))
    return max(rates)


def profile(scene: Path, max_size: int, init: Path | None) -> str:
    """Where one thread's time goes, at SH degree 3."""
    trainer = start(load_dataset(scene), max_size, 3, init)
    seconds, blocks = Counter[str](), []

    def timed(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            began = time.perf_counter()
            result = function(*args)
            seconds[name or args[0].__name__] += time.perf_counter() - began  # type: ignore[assignment]
            if getattr(args[0], "__name__", "") == "blend":
                blocks.append(args[8])
            return result

        return call

    with (
        patch.object(pipeline, "bin_splats", timed(pipeline.bin_splats, "sort and bin")),
        patch.object(autograd, "parallel", timed(autograd.parallel)),
        patch.object(raster, "parallel", timed(raster.parallel)),
        patch.object(loss, "parallel", timed(loss.parallel, "loss and its gradient")),
        patch.object(fused_anchor, "parallel", timed(fused_anchor.parallel, "RMSprop")),
        patch.object(fused_own_axes, "parallel", timed(fused_own_axes.parallel, "RMSprop")),
        patch.object(fused_rmsprop, "parallel", timed(fused_rmsprop.parallel, "RMSprop")),
    ):
        whole = step_ms(trainer, 1) * TIMED / 1000
    seconds["Python and torch"] = whole - sum(seconds.values())  # type: ignore[assignment]
    count, peak = (
        sum(int(np.unpackbits(b.view(np.uint8)).sum()) for b in blocks),
        peak_operations_per_second(),
    )
    rows = (
        [
            name,
            f"{spent / TIMED * 1000:.2f}",
            f"{spent / whole:.0%}",
            f"{OPERATIONS[name] * count / spent / peak:.0%}" if name in OPERATIONS else "",
        ]
        for name, spent in seconds.most_common()
    )
    table = markdown(["stage", "ms", "share", "of the arithmetic peak"], rows)
    return f"{table}\n\nPeak: {peak / 1e9:.1f} billion 16-lane multiply-adds a second on one core."


def _grown(scene: Path, count: int, width: int) -> tuple[float, float]:
    """Milliseconds and MiB, with the cloud resampled to `count` points and the photos resized to `width`."""
    dataset, rng = load_dataset(scene), np.random.default_rng(0)
    chosen = rng.integers(len(dataset.points), size=count)
    jitter = (
        rng.normal(size=(count, 3)) * 0.01 * np.median(abs(dataset.points - np.median(dataset.points, 0)))
    )
    dataset = replace(dataset, points=dataset.points[chosen] + jitter, colors=dataset.colors[chosen])
    config = TrainConfig(
        dataset=scene, out=Path(), budget=count, strategy="none", tuning={"sh_degree_every": 0.0, **PLAIN}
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


def main(
    scene: Path,
    /,
    parts: tuple[Literal["peer", "profile", "growth"], ...] = ("peer", "profile"),
    opensplat: Path | None = None,
    max_size: int = 500,
    repeats: int = 5,
    init: Path | None = None,
) -> None:
    """Print a table for each part. `opensplat` is the path of that program, built for the CPU.

    `init` is a finished run on the scene, whose Gaussians the profile takes in place of the start cloud.
    """
    if opensplat is not None and not shutil.which(opensplat):
        raise InputError(f"--opensplat {opensplat} is not a program that can be run.")
    makers = {
        "peer": lambda: peer(scene, max_size, opensplat, repeats),
        "profile": lambda: profile(scene, max_size, init),
        "growth": lambda: growth(scene),
    }
    for part in parts:
        print(makers[part](), end="\n\n", flush=True)

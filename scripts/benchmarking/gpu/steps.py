"""Our training step and the plain gsplat one, set up on the same Gaussians and the same photos."""

import gc
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor

from benchmarking.gpu.plain_gsplat import PlainTrainer
from benchmarking.runs import markdown
from splat_densify.data.dataset import Dataset
from splat_densify.train.config import TrainConfig
from splat_densify.train.frame import frame_of
from splat_densify.train.settings import Settings, resolve
from splat_densify.train.trainer import Trainer
from splat_densify.train.views import View, ViewFeed

Step = Callable[[], object]
OURS, PLAIN, FUSED_ADAM = "splat-densify", "plain gsplat", "plain gsplat, with fused Adam"
HOST, POOLED = "gsplat's loop under Method", "splat-densify, pooling four views"
WARM_UP, TIMED, REPEATS = 20, 150, 3  # together fewer steps than come before either strategy's first round
GROWING_STEPS = 3000


class ResizedFeed(ViewFeed):
    """Photos and cameras at exactly this size, enlarged if the dataset's are smaller."""

    def __init__(self, dataset: Dataset, device: torch.device, size: tuple[int, int]) -> None:
        self._size = size
        super().__init__(dataset, frame_of(dataset), 0, device)

    def read(self, index: int, coarse: bool = False) -> View:
        view, (width, height) = super().read(index), self._size
        planes = torch.nn.functional.interpolate(
            view.rgb.permute(2, 0, 1)[None], (height, width), mode="bicubic"
        )
        stretch = torch.tensor([[width / view.rgb.shape[1]], [height / view.rgb.shape[0]], [1]])
        rgb = planes[0].permute(1, 2, 0).contiguous()
        return View(view.viewmat, view.K * stretch, rgb, None, None, None, index)


def settings_for(dataset: Dataset, device: torch.device, **flags: Any) -> Settings:
    return resolve(TrainConfig(dataset=dataset.root, out=Path(), **flags), dataset, device)


def grown(dataset: Dataset, views: ViewFeed, device: torch.device, count: int) -> dict[str, Tensor]:
    """A model of `count` Gaussians from a short run, so that the rasterizer has a real scene to draw."""
    trainer = Trainer(
        dataset, settings_for(dataset, device, steps=GROWING_STEPS, budget=count, stereo="off"), device
    )
    trainer.views = views
    while not trainer.done:
        trainer.step()
    return {name: values.detach().cpu() for name, values in trainer.gaussians().items()}


def contenders(
    dataset: Dataset, views: ViewFeed, device: torch.device, model: Mapping[str, Tensor]
) -> dict[str, Callable[[], Step]]:
    """What builds each step. All are at SH degree 3 and gather statistics, but have no round."""

    class FromModel(Trainer):
        def start_values(self) -> dict[str, Tensor]:
            return dict(model)

    def ours(**changes: float) -> Step:
        tuning = {"sh_degree_every": 0.0, "pooled_views": 1, **changes}
        settings = settings_for(dataset, device, steps=30_000, budget=len(model["means"]), tuning=tuning)
        trainer = FromModel(dataset, settings, device)
        trainer.views = views
        return trainer.step

    def plain(**options: Any) -> Step:
        return PlainTrainer(model, views, frame_of(dataset), device, least_degree=3, **options).step

    return {
        PLAIN: plain,
        FUSED_ADAM: lambda: plain(fused_adam=True),
        HOST: lambda: plain(tuning={"pooled_views": 1}),
        OURS: ours,
        POOLED: lambda: ours(pooled_views=4, pool_from=0.0),
    }


def seconds(work: Callable[[], object], times: int = 1) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(times):
        work()
    torch.cuda.synchronize()
    return time.perf_counter() - began


def timings(builders: Mapping[str, Callable[[], Step]]) -> str:
    """The contenders take turns, and each has the GPU's memory to itself."""
    times: dict[str, list[float]] = {name: [] for name in builders}
    peaks = {}
    for _ in range(REPEATS):
        for name, build in builders.items():
            gc.collect()
            torch.cuda.empty_cache()
            step = build()
            seconds(step, WARM_UP)
            torch.cuda.reset_peak_memory_stats()
            times[name].append(1000 * seconds(step, TIMED) / TIMED)
            peaks[name] = torch.cuda.max_memory_allocated() / 2**20
            del step
    rows = []
    for name, own in times.items():
        spread, gain = f"{min(own):.2f} to {max(own):.2f}", median(times[PLAIN]) / median(own)
        rows.append([name, f"{median(own):.2f}", spread, f"{gain:.2f}", f"{peaks[name]:,.0f}"])
    return markdown(["step", "ms, median", "ms, range", "times as fast", "peak MiB"], rows)

"""The strategy's own cost beside gsplat's DefaultStrategy: per-step hooks, one round, and its memory peak.

    python scripts/benchmark.py strategy [--gaussians N] [--device cuda]

The model is synthetic: SH degree 3, Adam, a third of it in view. Both strategies start from the same
statistics and end on the same count; ScoreStrategy does its scoring and recycling on top.
"""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from typing import Any, NamedTuple

import torch
from gsplat.strategy import DefaultStrategy

from splat_densify import ScoreStrategy

SHAPES = {"means": (3,), "quats": (4,), "scales": (3,), "opacities": (), "sh0": (1, 3), "shN": (15, 3)}
WIDTH, HEIGHT = 1297, 840
GRADIENT = 0.001  # the largest; DefaultStrategy grows the top 15% of those in view
ROUND_STEP = 14_900


class Cost(NamedTuple):
    hooks_ms: float
    round_ms: float
    peak_mb: float
    count_after: int


class Run:
    def __init__(self, count: int, device: str, budget: int | None) -> None:
        torch.manual_seed(0)
        self.device = torch.device(device)
        self.params = {
            name: torch.nn.Parameter(torch.randn(count, *shape, device=device))
            for name, shape in SHAPES.items()
        }
        self.params["scales"].data.mul_(0.5).sub_(5)  # about half are cloned and half split
        self.params["opacities"].data.mul_(2.3)  # about 1% are transparent
        self.optimizers = {name: torch.optim.Adam([param]) for name, param in self.params.items()}
        for name, param in self.params.items():  # not by stepping, whose temporaries would hide the peak
            moments = {key: torch.ones_like(param) for key in ("exp_avg", "exp_avg_sq")}
            self.optimizers[name].state[param] = {"step": torch.tensor(1.0), **moments}
        seen = torch.rand(1, count, 1, device=device) < 1 / 3
        self.radii = seen.int().repeat(1, 1, 2) * 5
        self.pull = torch.rand(1, count, 2, device=device).mul_(seen * GRADIENT * 2 / WIDTH)
        self.pull[..., 1] = 0
        self.opacity_pull = torch.randn(1, count, device=device) * seen[..., 0]
        fields: dict[str, Any] = {"absgrad": True, "grow_grad2d": 0.85 * GRADIENT, "reset_every": 10**9}
        self.strategy = ScoreStrategy(budget=budget, **fields) if budget else DefaultStrategy(**fields)
        self.state = self.strategy.initialize_state()

    def step(self, step: int | None) -> None:
        """A stand-in for rendering and its backward pass, with the hooks unless `step` is None."""
        means2d, opacities = (
            torch.ones_like(pull, requires_grad=True) * 1 for pull in (self.pull, self.opacity_pull)
        )
        info = {"means2d": means2d, "opacities": opacities, "radii": self.radii, "gaussian_ids": None}
        arguments: tuple[Any, Any, Any, Any] = (self.params, self.optimizers, self.state, step)
        sizes = {"width": WIDTH, "height": HEIGHT, "n_cameras": 1}
        if step is not None:
            self.strategy.step_pre_backward(*arguments, info | sizes)
        torch.autograd.backward([means2d, opacities], [self.pull, self.opacity_pull])
        vars(means2d)["absgrad"] = self.pull
        if step is not None:
            self.strategy.step_post_backward(*arguments, info | sizes)

    def milliseconds(self, work: Callable[[], None]) -> float:
        """On the CPU this is processor time, which other programs disturb less than they do the clock."""
        if self.device.type != "cuda":
            start = time.process_time()
            work()
            return (time.process_time() - start) * 1000
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000

    def peak_bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(count: int, device: str, budget: int | None) -> Cost:
    torch.set_num_threads(1)
    Run(1000, device, budget and 1100).step(ROUND_STEP)  # loads code that would count as time and memory
    run = Run(count, device, budget)
    run.step(None)
    before = run.peak_bytes()
    bare = median(run.milliseconds(lambda: run.step(None)) for _ in range(15))
    hooked = median(run.milliseconds(lambda: run.step(1)) for _ in range(15))
    round_ms = run.milliseconds(lambda: run.step(ROUND_STEP)) - hooked
    return Cost(hooked - bare, round_ms, (run.peak_bytes() - before) / 1e6, len(run.params["means"]))


def in_fresh_process(count: int, device: str, budget: int | None) -> Cost:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, count, device, budget).result()


def main(gaussians: int = 1_000_000, device: str = "cpu", repeats: int = 3) -> None:
    """Print the medians of `repeats` alternating runs, each in a process of its own."""
    costs: dict[str, list[Cost]] = {"DefaultStrategy": [], "ScoreStrategy": []}
    for _ in range(repeats):
        default = in_fresh_process(gaussians, device, None)
        costs["DefaultStrategy"].append(default)
        costs["ScoreStrategy"].append(
            in_fresh_process(gaussians, device, max(default.count_after, gaussians))
        )
    print(f"{gaussians:,} Gaussians on {device}" + (", one thread" if device == "cpu" else ""))
    print("\n| strategy | hooks, ms a step | round, ms | added memory peak, MB | count after |")
    print("| --- | --- | --- | --- | --- |")
    for name, runs in costs.items():
        hooks, whole_round, peak, count = (median(column) for column in zip(*runs, strict=True))
        print(f"| {name} | {hooks:.2f} | {whole_round:.0f} | {peak:.0f} | {count:,.0f} |")

"""Quality against the number of Gaussians and against time, as a table and as quality.png.

`gsplat-absgrad` is steered to each count, as in the regimes.
"""

from collections.abc import Callable, Sequence
from functools import cache

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarking.regimes.steering import SteeredTrainer
from benchmarking.regimes.training import Bench
from benchmarking.runs import Flags, Metrics, Runner, markdown
from splat_densify.files import atomic_write
from splat_densify.train.device import choose_device
from splat_densify.train.evaluation import evaluate

ABSGRAD, MCMC, OURS = "gsplat-absgrad", "gsplat-mcmc", "score"
COUNTS = 2_500, 5_000, 10_000, 20_000
LENGTHS = 0.5, 1, 2  # as multiples of the steps, with the second of those counts
LINES = {
    OURS: ("ScoreStrategy", "#d9480f"),
    ABSGRAD: ("gsplat's DefaultStrategy, absgrad", "#1971c2"),
    MCMC: ("gsplat's MCMCStrategy", "#5c677d"),
}

Point = dict[str, Metrics]  # by strategy


def table(runner: Runner, scene: str, size: Flags) -> str:
    """Its runs are short, so they share one process and are not kept."""
    bench = Bench(runner.scenes[scene], choose_device(runner.device)[0].type)

    @cache
    def point(budget: int, steps: int) -> Point:
        runs = {}
        for strategy in LINES:
            flags = size | {"strategy": strategy, "budget": budget, "steps": steps}
            trainer, seconds = bench.run(flags, SteeredTrainer)
            scores = evaluate(trainer.splats(), trainer.dataset, trainer.device)
            runs[strategy] = scores | {"steps": steps, "seconds": seconds}
        return runs

    by_count = [point(count, size["steps"]) for count in COUNTS]
    by_length = [point(COUNTS[1], int(size["steps"] * times)) for times in LENGTHS]
    with atomic_write(runner.out / "quality.png") as file:
        _figure(scene, by_count, by_length).savefig(file, dpi=110)
    rows = (
        [
            f"{runs[OURS]['steps']:,}",
            f"{runs[OURS]['gaussians']:,}",
            *(f"{runs[name]['psnr']:.2f} in {runs[name]['seconds']:.0f} s" for name in (ABSGRAD, MCMC, OURS)),
        ]
        for runs in (*by_count, *(runs for runs in by_length if runs not in by_count))
    )
    return markdown(["steps", "Gaussians", ABSGRAD, MCMC, OURS], rows)


def _figure(scene: str, by_count: Sequence[Point], by_length: Sequence[Point]) -> Figure:
    figure = Figure(figsize=(8.4, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw(left, by_count, lambda run: run["gaussians"] / 1000)
    _draw(right, by_length, lambda run: run["seconds"])
    first, last = (runs[OURS]["steps"] for runs in (by_length[0], by_length[-1]))
    steps, pixels = (by_count[0][OURS][key] for key in ("steps", "max_size"))
    left.set(xlabel="thousand Gaussians", ylabel="held-out PSNR, dB")
    left.set_title(f"{scene} at {pixels} px, {steps:,} steps", fontsize=10)
    right.set(xlabel="seconds of training")
    right.set_title(f"{first:,} to {last:,} steps, {COUNTS[1]:,} Gaussians", fontsize=10)
    left.legend(frameon=False, fontsize=9, loc="upper left")
    return figure


def _draw(axes: Axes, points: Sequence[Point], across: Callable[[Metrics], float]) -> None:
    for strategy, (label, color) in LINES.items():
        runs = [point[strategy] for point in points]
        axes.plot(
            [across(run) for run in runs], [run["psnr"] for run in runs], "o-", label=label, color=color
        )
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)

"""Quality against the number of Gaussians and against time, as a table and as quality.png.

At every point `gsplat-absgrad` runs first, and its final count is the budget of the other two.
"""

from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarking.quality.comparisons import ABSGRAD, MCMC, OURS, START_BUDGET
from benchmarking.runs import Flags, Metrics, Runner, each, markdown
from splat_densify.files import atomic_write

COUNTS = (0.25, 0.5, 1, 2)  # roughly, as multiples of the count in the headline
LENGTHS = (0.5, 1, 2)  # as multiples of its steps
LINES = {
    OURS: ("ScoreStrategy", "#d9480f"),
    ABSGRAD: ("gsplat's DefaultStrategy, absgrad", "#1971c2"),
    MCMC: ("gsplat's MCMCStrategy", "#5c677d"),
}

Point = dict[str, Metrics]  # by strategy


def table(runner: Runner, scene: str, size: Flags) -> str:
    def point(flags: Flags, of_absgrad: Flags) -> Point:
        first = runner.run(scene, flags | {"strategy": ABSGRAD, "budget": START_BUDGET} | of_absgrad)
        equal = flags | {"budget": first["gaussians"]}
        ours, mcmc = each(lambda strategy: runner.run(scene, equal | {"strategy": strategy}), (OURS, MCMC))
        return {OURS: ours, ABSGRAD: first, MCMC: mcmc}

    threshold = runner.run(scene, size | {"strategy": ABSGRAD, "budget": START_BUDGET})["tuning"][
        "grow_gradient"
    ]

    def at_count(share: float) -> Point:
        scaled = {"budget": int(START_BUDGET * share), "tuning": {"grow_gradient": threshold / share**0.8}}
        return point(size, {} if share == 1 else scaled)

    by_count = each(at_count, COUNTS)
    by_length = each(lambda times: point(size | {"steps": int(size["steps"] * times)}, {}), LENGTHS)
    with atomic_write(runner.out / "quality.png") as file:
        _figure(scene, by_count, by_length).savefig(file, dpi=110)
    rows = (
        [
            f"{runs[OURS]['steps']:,}",
            f"{runs[ABSGRAD]['gaussians']:,}",
            *(f"{runs[name]['psnr']:.2f} in {_seconds(runs[name]):.0f} s" for name in (ABSGRAD, MCMC, OURS)),
        ]
        for runs in (*by_count, *(runs for runs in by_length if runs not in by_count))
    )
    return markdown(["steps", "Gaussians", ABSGRAD, MCMC, OURS], rows)


def _seconds(run: Metrics) -> float:
    """The processor's time if it did the work and the run was never resumed, and else the clock's."""
    by_clock = "peak_gpu_memory_mb" in run or "processor_seconds" not in run
    return run["train_seconds" if by_clock else "processor_seconds"]


def _figure(scene: str, by_count: Sequence[Point], by_length: Sequence[Point]) -> Figure:
    figure = Figure(figsize=(8.4, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw(left, by_count, lambda run: run["gaussians"] / 1000)
    _draw(right, by_length, _seconds)
    first, last = (runs[OURS]["steps"] for runs in (by_length[0], by_length[-1]))
    steps, pixels = (by_count[0][OURS][key] for key in ("steps", "max_size"))
    left.set(xlabel="thousand Gaussians", ylabel="held-out PSNR, dB")
    left.set_title(f"{scene} at {pixels} px, {steps:,} steps", fontsize=10)
    right.set(xlabel="seconds of training")
    right.set_title(f"{first:,} to {last:,} steps, at equal count for each length", fontsize=10)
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

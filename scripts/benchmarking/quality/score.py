"""Whether the score earns its place: against no score, and against a random one."""

import math
from statistics import fmean, stdev

from benchmarking.quality.comparisons import ABSGRAD, START_BUDGET, at_equal_count
from benchmarking.runs import UNCAPPED, Flags, Runner, each, markdown, mean, merged

CONTROLS: dict[str, Flags] = {"alpha 0": {"alpha": 0.0}, "a random score": {"score": "random"}}
_TYPICAL_FACTOR = 2.4  # by which a score with alpha 4 raises the average threshold


def with_budget(runner: Runner, size: Flags, seeds: int) -> str:
    """The default's lead over each control, seed by seed."""

    def leads(scene: str) -> list[list[float]]:
        flags = at_equal_count(runner, scene, size)
        ours, *controls = each(
            lambda more: each(lambda s: runner.run(scene, flags | more | {"seed": s})["psnr"], range(seeds)),
            [{}, *CONTROLS.values()],
        )
        return [[a - b for a, b in zip(ours, control, strict=True)] for control in controls]

    def cell(values: list[float]) -> str:
        return f"{fmean(values):+.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")

    results = each(leads, runner.scenes)
    rows = [
        [name, *(cell(scene[i]) for scene in results), f"{fmean(fmean(scene[i]) for scene in results):+.2f}"]
        for i, name in enumerate(CONTROLS)
    ]
    return markdown(["the peak score's lead over", *runner.scenes, "mean"], rows)


def without_budget(runner: Runner, scene: str, size: Flags, seeds: int) -> str:
    """Counts differ here, so each score is held against the line through the two rows with alpha 0."""
    tuning = runner.run(scene, size | {"strategy": ABSGRAD, "budget": START_BUDGET})["tuning"]
    plain = tuning["grow_gradient"]
    points: list[tuple[str, float, Flags]] = [
        ("alpha 0", 1.25, {"alpha": 0.0}),
        ("alpha 0", 0.7, {"alpha": 0.0}),
        ("peak", 1 / _TYPICAL_FACTOR, {}),
        ("random", 1.2 / _TYPICAL_FACTOR, {"score": "random"}),
    ]
    start = size | {"budget": START_BUDGET, UNCAPPED: True, "tuning": {"start_share": tuning["start_share"]}}

    def measure(point: tuple[str, float, Flags]) -> tuple[float, float]:
        flags = merged(start, point[2], {"tuning": {"grow_gradient": plain * point[1]}})
        runs = each(lambda seed: runner.run(scene, flags | {"seed": seed}), range(seeds))
        return mean(runs, "gaussians"), mean(runs, "psnr")

    results = each(measure, points)
    (few, low), (many, high) = results[:2]
    rows = []
    for (name, factor, _), (count, psnr) in zip(points, results, strict=True):
        lead = psnr - low - (high - low) * math.log(count / few) / math.log(many / few)
        cells = f"{plain * factor:.2g}", f"{count:,.0f}", f"{psnr:.2f}"
        rows.append([name, *cells, "" if name == "alpha 0" else f"{lead:+.2f}"])
    return markdown(["score", "threshold", "Gaussians", "PSNR", "above the line of alpha 0"], rows)

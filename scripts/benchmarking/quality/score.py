"""Whether the score earns its place: against no score, and against a random one."""

from statistics import fmean, stdev

from benchmarking.quality.equal_count import at_equal_count
from benchmarking.runs import Flags, Runner, each, markdown

CONTROLS: dict[str, Flags] = {"alpha 0": {"alpha": 0.0}, "a random score": {"score": "random"}}


def table(runner: Runner, size: Flags, seeds: int) -> str:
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

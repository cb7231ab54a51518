"""The budget of a scene's runs: the count that gsplat's `DefaultStrategy` with absgrad ends on by itself."""

from benchmarking.runs import Flags, Runner

START_BUDGET = 10_000  # for DefaultStrategy, a budget only thins the start cloud


def at_equal_count(runner: Runner, scene: str, size: Flags) -> Flags:
    theirs = runner.run(scene, size | {"strategy": "gsplat-absgrad", "budget": START_BUDGET})
    return size | {"budget": theirs["gaussians"]}

"""A finished run, shrunk to a third of its count in a third of its steps."""

from benchmarking.comparisons import at_equal_count
from benchmarking.runs import Flags, Runner, each, markdown


def table(runner: Runner, size: Flags) -> str:
    def row(scene: str) -> list[str]:
        flags = at_equal_count(runner, scene, size)
        whole, third = runner.run(scene, flags), flags | {"budget": flags["budget"] // 3}
        fresh, shrunk = each(
            lambda more: runner.run(scene, third | more),
            [{}, {"init": whole["folder"], "steps": size["steps"] // 3}],
        )
        scores = (f"{run['psnr']:.2f}" for run in (whole, fresh, shrunk))
        return [scene, f"{flags['budget']:,}", *scores, f"{shrunk['psnr'] - fresh['psnr']:+.2f}"]

    header = ["scene", "Gaussians", "finished run", "a third, from scratch", "a third, shrunk", "difference"]
    return markdown(header, each(row, runner.scenes))

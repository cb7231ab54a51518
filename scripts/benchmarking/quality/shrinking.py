"""A finished run gets a third of its steps again: at its count, and to shrink to a third of that."""

from benchmarking.quality.equal_count import at_equal_count
from benchmarking.runs import Flags, Runner, each, markdown


def table(runner: Runner, size: Flags) -> str:
    def row(scene: str) -> list[str]:
        flags = at_equal_count(runner, scene, size)
        whole, third = runner.run(scene, flags), flags | {"budget": flags["budget"] // 3}
        again = {"init": whole["folder"], "steps": size["steps"] // 3}
        runs = each(lambda own: runner.run(scene, own), [flags | again, third, third | again])
        scores = (f"{run['psnr']:.2f}" for run in (whole, *runs))
        return [scene, f"{flags['budget']:,}", *scores, f"{runs[2]['psnr'] - runs[1]['psnr']:+.2f}"]

    thirds = "a third, from scratch", "a third, shrunk", "difference"
    return markdown(["scene", "Gaussians", "finished run", "continued", *thirds], each(row, runner.scenes))

"""Short runs with the defaults, with gsplat's rates for positions and scales, and without the bounds."""

from benchmarking.runs import Runner, each, markdown
from splat_densify.method import MethodTuning

SIZE = {"max_size": 160, "budget": 5_000}
UNBOUNDED = {"means_max_step": 0, "scales_max_step": 0, "rmsprop_warmup": MethodTuning.rmsprop_warmup}
GENTLE = UNBOUNDED | {
    name: getattr(MethodTuning, name) for name in ("means_rate", "scales_rate", "means_decay")
}
ROWS = [
    (100, "defaults", {}),
    (100, "gsplat's rates", GENTLE),
    (400, "defaults", {}),
    (400, "gsplat's rates", GENTLE),
    (400, "unbounded", UNBOUNDED),
]


def table(runner: Runner) -> str:
    def row(case: tuple[int, str, dict[str, float]]) -> list[str]:
        steps, name, tuning = case
        runs = each(lambda scene: runner.run(scene, SIZE | {"steps": steps, "tuning": tuning}), runner.scenes)
        return [str(steps), name, *(f"{run['psnr']:.2f}" for run in runs)]

    return markdown(["steps", "settings", *runner.scenes], each(row, ROWS))

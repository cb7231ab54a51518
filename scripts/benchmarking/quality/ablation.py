"""One change to the defaults at a time."""

from benchmarking.quality.equal_count import at_equal_count
from benchmarking.runs import Flags, Runner, each, markdown, mean, merged

VARIANTS: dict[str, Flags] = {
    "steps along the world's axes": {"tuning": {"axes_power": 0.0}},
    "plain steps of the quaternions": {"tuning": {"own_turns": False}},
    "no drift": {"tuning": {"drift": 0.0}},
    "no anchored colour": {"tuning": {"anchor_colors": False}},
    "shuffled photos": {"tuning": {"spread_views": False}},
    "no depth term": {"tuning": {"depth_weight": 0.0}},
    "classic split": {"split": "classic"},
    "no recycling": {"recycle": 0.0},
    "Adam": {"optimizer": "adam"},
    "exponential schedule": {"schedule": "exponential"},
    "no final averaging": {"tuning": {"average_last": 0.0}},
    "no opacity head": {"opacity_head": False},
    "linear scaler": {"scaler": "linear"},
    "4 views a step, upgrad": {"views_per_step": 4, "aggregator": "upgrad"},
}


def table(runner: Runner, size: Flags, seeds: int) -> str:
    """Each variant's PSNR, with one seed, less that of the defaults, as a mean over seeds."""

    def column(scene: str) -> list[str]:
        flags = at_equal_count(runner, scene, size)
        base = mean(each(lambda seed: runner.run(scene, flags | {"seed": seed}), range(seeds)), "psnr")
        runs = each(lambda variant: runner.run(scene, merged(flags, variant)), VARIANTS.values())
        return [f"{run['psnr'] - base:+.2f}" for run in runs]

    return markdown(["change", *runner.scenes], zip(VARIANTS, *each(column, runner.scenes), strict=True))

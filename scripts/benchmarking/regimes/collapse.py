"""Whether short runs hold: each against the same run at gsplat's gentle rates for positions and scales."""

from itertools import product
from pathlib import Path

from benchmarking.regimes.training import Bench
from benchmarking.runs import markdown
from splat_densify.method import MethodTuning
from splat_densify.train.evaluation import METRICS, evaluate
from splat_densify.train.trainer import Trainer

GENTLE = {
    **{"means_max_step": 0.0, "scales_max_step": 0.0, "rmsprop_warmup": 0.4},
    **{name: getattr(MethodTuning, name) for name in ("means_rate", "scales_rate", "means_decay")},
}


def main(
    scenes: tuple[Path, ...], /, steps: tuple[int, ...] = (100, 400), views: tuple[int, ...] = (1, 2, 4)
) -> None:
    """Print the PSNR of our defaults, and their lead over gsplat's rates, at 160 px with 5,000 Gaussians.

    Args:
        scenes: COLMAP datasets.
        views: In one update.
    """
    rows = {case: list(map(str, case)) for case in product(steps, views)}
    for scene in scenes:
        bench = Bench(scene, "cpu")
        for (length, count), row in rows.items():
            flags = {"steps": length, "views_per_step": count, "budget": 5_000, "max_size": 160}
            trainers = (bench.run(flags | {"tuning": tuning}, Trainer)[0] for tuning in ({}, GENTLE))
            ours, gentle = (evaluate(t.splats(), t.dataset, metrics=METRICS[:1])["psnr"] for t in trainers)
            row.append(f"{ours:.1f} ({ours - gentle:+.1f})")
    print(markdown(["steps", "views", *(scene.name for scene in scenes)], rows.values()))

"""Picture quality against gsplat's strategies. Writes tables.md and quality.png; run it again to resume.

python scripts/benchmark.py quality SCENES --out out/benchmark --jobs 2
python scripts/benchmark.py quality MIPNERF360 --out out/standard --standard --device cuda
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import tyro

from benchmarking.quality import (
    ablation,
    comparisons,
    curve,
    importance,
    outside,
    score,
    shrinking,
    unsteady,
)
from benchmarking.runs import Runner
from splat_densify.errors import InputError
from splat_densify.files import atomic_write

Part = Literal[
    "headline",
    "outside",
    "stock-adam",
    "score",
    "threshold",
    "importance",
    "region",
    "shrinking",
    "unsteady",
    "ablation",
    "curve",
    "long",
]


@dataclass(frozen=True)
class Options:
    """Train every scene with every strategy at equal Gaussian count, and tabulate held-out quality."""

    scenes: tyro.conf.Positional[Path]
    """A folder of COLMAP datasets."""
    out: Path
    """Finished runs found here are reused, so take a new folder after changing the code."""
    parts: tuple[Part, ...] = get_args(Part)
    """The tables to make."""
    standard: bool = False
    """Only the headline, by the 30,000-step recipes for Mip-NeRF 360, Tanks and Temples, Deep Blending."""
    only: tuple[str, ...] = ()
    """The scenes to use. Default: all."""
    focus: str = "garden"
    """The scene of threshold, unsteady, curve and long."""
    steps: int = 1500
    """The long run takes ten times this."""
    max_size: int = 200
    """The long run takes a little over three times this."""
    seeds: int = 3
    """For headline, stock-adam, score, threshold and unsteady, and for the ablation's defaults."""
    baseline_seeds: int | None = None
    """For gsplat's strategies, if they are to have fewer."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    jobs: int = 1
    """Runs at a time. They share out the cores."""


def main(options: Options) -> None:
    found = sorted(options.scenes.iterdir()) if options.scenes.is_dir() else []
    scenes = {path.name: path for path in found if path.is_dir() and not path.name.startswith(".")}
    if unknown := set(options.only) - set(scenes):
        raise InputError(f"--only names {', '.join(sorted(unknown))}, which {options.scenes} does not hold.")
    scenes = {name: scenes[name] for name in options.only or scenes}
    seeds = comparisons.Seeds(options.seeds, options.baseline_seeds or options.seeds)
    parts = ("headline",) if options.standard else options.parts
    if not scenes:
        raise InputError(f"{options.scenes} is not a folder of datasets.")
    if {"threshold", "unsteady", "curve", "long"} & set(parts) and options.focus not in scenes:
        raise InputError(f"--focus {options.focus} is not one of the scenes: {', '.join(scenes)}.")
    size = {"steps": options.steps, "max_size": options.max_size}
    protocols = {name: comparisons.standard_recipe(name) if options.standard else size for name in scenes}
    with Runner(scenes, options.out, options.device, options.jobs) as runner:
        makers = {
            "ablation": lambda: ablation.table(runner, size, options.seeds),
            "headline": lambda: comparisons.headline(runner, protocols, seeds, options.standard),
            "outside": lambda: outside.pictures(runner, size),
            "score": lambda: score.with_budget(runner, size, options.seeds),
            "threshold": lambda: score.without_budget(runner, options.focus, size, options.seeds),
            "shrinking": lambda: shrinking.table(runner, size),
            "unsteady": lambda: unsteady.table(runner, options.focus, size, options.seeds),
            "curve": lambda: curve.table(runner, options.focus, size),
            "stock-adam": lambda: comparisons.stock_adam(runner, size, seeds),
            "importance": lambda: importance.table(runner, size),
            "region": lambda: importance.focus_table(runner, size),
            "long": lambda: comparisons.long_run(runner, options.focus, size),
        }
        with ThreadPoolExecutor(len(parts)) as threads:
            tables = threads.map(lambda part: f"## {part}\n\n{makers[part]()}\n", parts)
            text = "\n".join(tables)
    with atomic_write(options.out / "tables.md") as file:
        file.write(text.encode())
    print(f"\n{text}")

"""Picture quality against gsplat's strategies. Writes tables.md and quality.png; run it again to resume.

python scripts/benchmark.py SCENES --out out/benchmark --jobs 2
python scripts/benchmark.py MIPNERF360 --out out/standard --standard --device cuda
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import tyro
from benchmarking import ablation, comparisons, importance
from benchmarking.runs import Runner

from splat_densify.errors import InputError
from splat_densify.files import atomic_write

Part = Literal["ablation", "headline", "curve", "stock-adam", "importance", "long"]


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
    focus: str = "garden"
    """The scene of the curve and of the long run."""
    steps: int = 3000
    """The ablation takes half of this, and the long run five times."""
    max_size: int = 320
    """The ablation takes five eighths of this, and the long run a little over twice."""
    seeds: int = 3
    """For the headline, for stock-adam, and for the ablation's first row."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    jobs: int = 1
    """Runs at a time. They share out the cores."""


def main(options: Options) -> None:
    found = sorted(options.scenes.iterdir()) if options.scenes.is_dir() else []
    scenes = {path.name: path for path in found if path.is_dir() and not path.name.startswith(".")}
    parts = ("headline",) if options.standard else options.parts
    if not scenes:
        raise InputError(f"{options.scenes} is not a folder of datasets.")
    if {"curve", "long"} & set(parts) and options.focus not in scenes:
        raise InputError(f"--focus {options.focus} is not one of the scenes: {', '.join(scenes)}.")
    size = {"steps": options.steps, "max_size": options.max_size}
    protocols = {name: comparisons.standard_recipe(name) if options.standard else size for name in scenes}
    with Runner(scenes, options.out, options.device, options.jobs) as runner:
        makers = {
            "ablation": lambda: ablation.table(runner, options.steps, options.max_size, options.seeds),
            "headline": lambda: comparisons.headline(runner, protocols, options.seeds),
            "curve": lambda: comparisons.curve(runner, options.focus, size),
            "stock-adam": lambda: comparisons.stock_adam(runner, size, options.seeds),
            "importance": lambda: importance.table(runner, size),
            "long": lambda: comparisons.long_run(runner, options.focus, size),
        }
        with ThreadPoolExecutor(len(parts)) as threads:
            tables = threads.map(lambda part: f"## {part}\n\n{makers[part]()}\n", parts)
            text = "\n".join(tables)
    with atomic_write(options.out / "tables.md") as file:
        file.write(text.encode())
    print(f"\n{text}")


if __name__ == "__main__":
    try:
        main(tyro.cli(Options, config=(tyro.conf.FlagCreatePairsOff,)))
    except InputError as error:
        sys.exit(f"error: {error}")

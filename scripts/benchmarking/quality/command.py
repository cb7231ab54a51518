"""What each part of the method is worth. Writes tables.md and quality.png; run it again to resume.

python scripts/benchmark.py quality SCENES --out out/benchmark --jobs 2
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import tyro

from benchmarking.quality import ablation, curve, importance, score, shrinking, unsteady
from benchmarking.runs import Runner
from splat_densify.errors import InputError
from splat_densify.files import atomic_write

Part = Literal["score", "importance", "region", "shrinking", "unsteady", "ablation", "curve"]


@dataclass(frozen=True)
class Options:
    """Tabulate held-out quality with and without each part, at equal Gaussian count."""

    scenes: tyro.conf.Positional[Path]
    """A folder of COLMAP datasets."""
    out: Path
    """Finished runs found here are reused, so take a new folder after changing the code."""
    parts: tuple[Part, ...] = get_args(Part)
    """The tables to make."""
    only: tuple[str, ...] = ()
    """The scenes to use. Default: all."""
    focus: str = "garden"
    """The scene of unsteady and curve."""
    steps: int = 1500
    max_size: int = 200
    seeds: int = 3
    """For score and unsteady, and for the ablation's defaults."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    jobs: int = 1
    """Runs at a time. They share out the cores."""


def main(options: Options) -> None:
    found = sorted(options.scenes.iterdir()) if options.scenes.is_dir() else []
    scenes = {path.name: path for path in found if path.is_dir() and not path.name.startswith(".")}
    if unknown := set(options.only) - set(scenes):
        raise InputError(f"--only names {', '.join(sorted(unknown))}, which {options.scenes} does not hold.")
    scenes = {name: scenes[name] for name in options.only or scenes}
    if not scenes:
        raise InputError(f"{options.scenes} is not a folder of datasets.")
    if {"unsteady", "curve"} & set(options.parts) and options.focus not in scenes:
        raise InputError(f"--focus {options.focus} is not one of the scenes: {', '.join(scenes)}.")
    size = {"steps": options.steps, "max_size": options.max_size}
    with Runner(scenes, options.out, options.device, options.jobs) as runner:
        makers = {
            "ablation": lambda: ablation.table(runner, size, options.seeds),
            "score": lambda: score.table(runner, size, options.seeds),
            "shrinking": lambda: shrinking.table(runner, size),
            "unsteady": lambda: unsteady.table(runner, options.focus, size, options.seeds),
            "curve": lambda: curve.table(runner, options.focus, size),
            "importance": lambda: importance.table(runner, size),
            "region": lambda: importance.focus_table(runner, size),
        }
        with ThreadPoolExecutor(len(options.parts)) as threads:
            tables = threads.map(lambda part: f"## {part}\n\n{makers[part]()}\n", options.parts)
            text = "\n".join(tables)
    with atomic_write(options.out / "tables.md") as file:
        file.write(text.encode())
    print(f"\n{text}")

"""Picture quality in gsplat's own trainer, on the CPU. Writes tables.md; run it again to resume.

python scripts/benchmark.py hosts GSPLAT_CHECKOUT SCENES --out out/hosts
"""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import tyro

from benchmarking.hosts.trial import COMMAND, METHOD, Trial
from benchmarking.runs import Metrics, markdown, mean
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from splat_densify.files import atomic_write

Results = dict[str, list[dict[str, Metrics]]]  # by scene: for each seed, by row


@dataclass(frozen=True)
class Options:
    """Run simple_trainer.py with gsplat's strategies and with the manual's edits, at equal Gaussian count."""

    checkout: tyro.conf.Positional[Path]
    """A checkout of gsplat 1.5.3 or 1.6. It is not changed or built."""
    scenes: tyro.conf.Positional[Path]
    """A folder of COLMAP datasets."""
    out: Path
    """Finished runs found here are reused, so take a new folder after changing the code."""
    only: tuple[str, ...] = ()
    """The scenes to run, if not all."""
    steps: int = 1000
    max_size: int = 200
    seeds: int = 1


def main(options: Options) -> None:
    if not (options.checkout / "examples/simple_trainer.py").is_file():
        raise InputError(f"{options.checkout} is no checkout of gsplat: it lacks examples/simple_trainer.py.")
    found = sorted(path.name for path in options.scenes.glob("[!.]*") if path.is_dir())
    if not found or not set(options.only) <= set(found):
        raise InputError(
            f"{options.scenes} lacks {', '.join(sorted({*options.only} - {*found})) or 'datasets'}."
        )
    results: Results = {}
    for scene in options.only or found:
        dataset = load_dataset(options.scenes / scene, DatasetOptions(max_size=options.max_size))
        results[scene] = [
            Trial(options.checkout, dataset, options.out / scene, options.steps, seed).rows()
            for seed in range(options.seeds)
        ]
    text = tables(results)
    with atomic_write(options.out / "tables.md") as file:
        file.write(text.encode())
    print(f"\n{text}")


def tables(results: Results) -> str:
    def means(row: str, key: str) -> list[float]:
        return [mean((seed[row] for seed in seeds), key) for seeds in results.values()]

    names, parts = list(next(iter(results.values()))[0]), []
    for key, form in (("psnr", ".2f"), ("ssim", ".4f"), ("gaussians", ",.0f")):
        rows = [
            [row, *(format(x, form) for x in (*means(row, key), fmean(means(row, key))))] for row in names
        ]
        parts.append(markdown([key, *results, "mean"], rows))
    gaps = zip(results, means(METHOD, "psnr"), means(COMMAND, "psnr"), strict=True)
    listed = ", ".join(f"{scene} {host - command:+.2f}" for scene, host, command in gaps)
    return "\n\n".join([*parts, f"The five-line edit against the command, in dB: {listed}.\n"])

"""Quality and time in several regimes. Writes regimes.md and contact sheets; run it again to resume.

python scripts/benchmark.py regimes SCENES --out out/regimes --jobs 2
python scripts/benchmark.py regimes SCENES --out out/trial --jobs 2 --trial --contenders ours --against main
python scripts/benchmark.py regimes MIPNERF360 --out out/standard --standard
"""

import json
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import get_args

import tyro

from benchmarking.regimes import cases, results
from benchmarking.regimes.commits import commit_hash
from benchmarking.regimes.contenders import ALL
from benchmarking.regimes.datasets import dataset_folder
from benchmarking.regimes.sheet import write_sheets
from benchmarking.regimes.tables import tables
from benchmarking.runs import Flags
from splat_densify.errors import InputError
from splat_densify.files import atomic_write
from splat_densify.train.config import DeviceName, TrainConfig
from splat_densify.train.device import choose_device
from splat_densify.train.settings.tuning import Tuning


@dataclass(frozen=True)
class Options:
    """Set our defaults beside gsplat's strategies, at equal count and steps."""

    scenes: tyro.conf.Positional[Path]
    """The folder that holds garden, caliterra, skull, fern, toy, lund and room."""
    out: Path
    """Finished runs found here are reused, so take a new folder after changing the code."""
    regimes: tuple[cases.Regime, ...] = get_args(cases.Regime)
    only: tuple[str, ...] = ()
    """The scenes to use. Default: all."""
    contenders: tuple[str, ...] = ()
    """Only those whose name holds one of these words, such as ours, MCMC or shipped. Default: all."""
    against: str | None = None
    """A commit of this repository, whose defaults are trained too. Today's code scores them."""
    change: tuple[str, ...] = ()
    """Settings or tuned numbers for our runs alone, such as schedule=exponential or pooled_views=1."""
    trial: bool = False
    """A subset for trying a change, which takes under ten minutes on two cores."""
    standard: bool = False
    """In place of the regimes, the published protocol on Mip-NeRF 360, Tanks and Temples or Deep Blending."""
    keep: bool = False
    """Add the results of gsplat as shipped to kept.json. Those are never trained again."""
    device: DeviceName = "auto"
    jobs: int = 1
    """Runs at a time. They share out the cores."""


def _changes(words: tuple[str, ...]) -> Flags:
    changes: Flags = {}
    for word in words:
        name, _, text = word.partition("=")
        if not text or name not in {field.name for kind in (TrainConfig, Tuning) for field in fields(kind)}:
            raise InputError(f"--change takes NAME=VALUE for a flag of train or a tuned number, not {word}.")
        value = text
        with suppress(ValueError):
            value = json.loads(text)
        (changes.setdefault("tuning", {}) if hasattr(Tuning, name) else changes)[name] = value
    return changes


def chosen_cases(options: Options) -> list[cases.Case]:
    if not options.scenes.is_dir():
        raise InputError(f"{options.scenes} is not a folder of datasets.")
    if options.standard:
        folders = sorted(path.name for path in options.scenes.glob("[!.]*") if path.is_dir())
        found = cases.published_protocol(options.only or folders)
    else:
        found = [case for case in cases.all_cases() if case.regime in options.regimes]
        found = cases.for_trials(found) if options.trial else found
    if unknown := set(options.only) - {case.scene for case in found}:
        raise InputError(f"--only names {', '.join(sorted(unknown))}, on which these regimes do not run.")
    if unknown := {word for word in options.contenders if not any(word in name for name in ALL)}:
        raise InputError(f"--contenders names {', '.join(sorted(unknown))}. They are: {'; '.join(ALL)}.")
    wanted = [name for name in ALL if any(word in name for word in options.contenders or ("",))]
    changes, earlier = _changes(options.change), [commit_hash(options.against)] if options.against else []
    return [
        case._replace(
            contenders=(*earlier, *(name for name in case.contenders if name in wanted)), changes=changes
        )
        for case in found
        if case.scene in options.only or not options.only
    ]


def main(options: Options) -> None:
    chosen, device = chosen_cases(options), choose_device(options.device)[0].type
    if options.keep and device != "cpu":
        raise InputError("kept.json holds results of the CPU, so --keep needs --device cpu.")
    names = dict.fromkeys(case.dataset for case in chosen)
    folders = {name: dataset_folder(name, options.scenes, options.out / "datasets") for name in names}
    found = results.measure(chosen, folders, options.out, device, options.jobs)
    if options.keep:
        results.keep(found)
    text = tables(found)
    options.out.mkdir(parents=True, exist_ok=True)
    with atomic_write(options.out / "regimes.md") as file:
        file.write(text.encode())
    write_sheets(found, folders, options.out)
    print(f"\n{text}")

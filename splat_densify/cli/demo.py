"""`splat-densify demo`: make a dataset, then train it as any other."""

from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from splat_densify.cli.train import train_and_report
from splat_densify.errors import InputError
from splat_densify.suggesting import unused
from splat_densify.train.config import TrainConfig

STEPS = 1500
BUDGET = 15_000


def run(out: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None) -> int:
    """Ray-trace a small scene, write it as a COLMAP dataset and train it. Needs no download and no GPU.

    Args:
        out: Receives the run and its dataset/. Default: the first free of out/demo, out/demo-2, ...
    """
    from splat_densify.cli.progress import open_display

    out = out or unused(Path("out/demo"))
    with open_display() as display:
        _refuse_if_used(out)
        display.activity("Ray-tracing the demo's photos")
        from splat_densify.data.demo import write_demo_dataset

        write_demo_dataset(out / "dataset")
    return train_and_report(TrainConfig(dataset=out / "dataset", out=out, steps=STEPS, budget=BUDGET))


def _refuse_if_used(out: Path) -> None:
    from splat_densify.train.run.folder import RUN_FILES

    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a folder as --out.")
    if taken := [name for name in ("dataset", *RUN_FILES) if (out / name).exists()]:
        raise InputError(
            f"{out} already holds {', '.join(taken)}. Give another --out, or delete that folder."
        )

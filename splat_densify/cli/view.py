"""`splat-densify view`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from splat_densify.cli.console import say, warn
from splat_densify.cli.viewer import Address, serve
from splat_densify.data.options import DatasetOptions

if TYPE_CHECKING:
    from splat_densify.data.dataset import Camera


def run(
    splats: Annotated[Path, arg(metavar="SPLATS.ply")], /, address: Annotated[Address, arg(name="")]
) -> None:
    """Orbit a splat file in the browser, until Ctrl-C. Needs the `viewer` extra.

    Args:
        splats: From this trainer or another. In a run's folder, the view starts from a training camera.
    """
    from splat_densify.cli.opening import open_splats

    gaussians = open_splats(splats)
    if gaussians.antialiased:
        warn(f"{splats} is marked as anti-aliased. The viewer lacks that mode, so fine detail will differ.")
    with serve(address) as viewer:
        viewer.start(gaussians, training_cameras(splats.parent / "config.json"))
        say(f"Showing {len(gaussians):,} Gaussians at {viewer.url}. Ctrl-C stops.")
        viewer.wait()


def training_cameras(config: Path) -> list[Camera]:
    """Those of the run that wrote `config`. None if there is no such run, or its dataset has gone."""
    from splat_densify.data.dataset import load_dataset

    if not config.is_file():
        return []
    try:
        settings = json.loads(config.read_text(encoding="utf-8"))
        model = settings["model"] and Path(settings["model"])
        options = DatasetOptions(test_every=settings["test_every"], model=model, skip_missing=True)
        dataset = load_dataset(Path(settings["dataset"]), options)
    except (OSError, ValueError, KeyError, TypeError):
        warn(f"{config} leads to no dataset, so the view starts from outside and may be tilted.")
        return []
    return [dataset.cameras[index] for index in dataset.train]

"""`splat-densify view`."""

from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from splat_densify.cli.console import say, warn
from splat_densify.present.viewer import Address, serve
from splat_densify.suggesting import command, unused


def run(
    splats: Annotated[Path, arg(metavar="SPLATS")],
    /,
    address: Annotated[Address, arg(name="")],
    dataset: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None,
) -> None:
    """Orbit a splat file in the browser: crop it, measure it and plan a film. Needs the `viewer` extra.

    Args:
        splats: A run's folder, or a .ply, .sog, .spz, .glb or .splat file from any trainer.
        dataset: Its cameras say what is up and what was captured. Default: those of the run.
    """
    from splat_densify.present.cameras import find_cameras
    from splat_densify.present.opening import open_splats, scene_name

    gaussians = open_splats(splats)
    cameras = find_cameras(splats, gaussians, dataset)
    if gaussians.antialiased:
        warn(f"{splats} is marked as anti-aliased. The viewer lacks that mode, so fine detail will differ.")
    with serve(address) as viewer:
        viewer.start(gaussians, cameras, scene_name(splats))
        crop, ruler, path = viewer.offer_tools(gaussians, splats)
        say(f"Showing {len(gaussians):,} Gaussians at {viewer.url}. Ctrl-C stops.")
        try:
            viewer.wait()
        finally:
            for film in path.close():
                say(f"\nTo film the saved path:\n  {film}")
    if flags := f"{crop.flags} {ruler.flag}".strip():
        name, aim = (
            ("cropped", "keep what is in the box") if crop.flags else ("scaled", "export it in metres")
        )
        words = splats, unused(Path(name), ".spz"), *(["--dataset", dataset] if dataset else [])
        say(f"\nTo {aim}:\n  {command('export', *words)} {flags}")

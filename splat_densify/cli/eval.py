"""`splat-densify eval`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from splat_densify.cli.console import say, warn
from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from splat_densify.present.results.line import scores_line


def run(
    splats: Annotated[Path, arg(metavar="SPLATS")],
    dataset: Annotated[Path, arg(metavar="DATASET")],
    /,
    options: Annotated[DatasetOptions, arg(name="")],
    as_json: Annotated[bool, arg(name="json")] = False,
    lpips: bool = False,
    lpips_weights: Annotated[Path | None, arg(metavar="PATH", help_behavior_hint="")] = None,
    save_renders: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None,
    focus: Annotated[str | None, arg(metavar="auto|BOX", help_behavior_hint="")] = None,
) -> None:
    """Score a splat file on a dataset's held-out photos, at their full size unless --max-size is given.

    Args:
        splats: A run's folder, or a .ply, .sog, .spz or .splat file in COLMAP's frame, from any trainer.
        dataset: The COLMAP dataset that they were trained on.
        as_json: Print one JSON object with the keys of metrics.json, and nothing else.
        lpips: Also score by LPIPS. Needs the `metrics` extra, and downloads VGG-16 once (553 MB).
        lpips_weights: VGG-16's weights or their folder, in place of that download. It implies --lpips.
        save_renders: Write the renders and their photos as PNG, into renders/ and gt/ of this folder.
        focus: Also score the subject in this box, as `train --focus` does.
    """
    from splat_densify.data.dataset import load_dataset
    from splat_densify.present.opening import open_splats, within_degree_3

    gaussians, photos = open_splats(splats), load_dataset(dataset, options)
    if gaussians.levelled:
        raise InputError(
            f"{splats} was levelled, so the cameras no longer fit it. Export it without --level."
        )
    if not photos.test:
        raise InputError(
            "No photo is held out, so there is nothing to score. --test-every 1 scores them all."
        )
    for note in photos.notes:
        warn(note)
    if gaussians.antialiased:
        warn(f"{splats} is marked as anti-aliased, and is drawn in that mode.")
    gaussians = within_degree_3(gaussians, splats)

    from splat_densify.train.device import choose_device
    from splat_densify.train.evaluation import METRICS, evaluate, lpips_metric
    from splat_densify.train.evaluation.renders import RenderWriter
    from splat_densify.train.focus import focus_box
    from splat_densify.train.start.alignment import frame_mismatch

    box = None if focus is None else focus_box(focus, photos)
    writer = None if save_renders is None else RenderWriter(save_renders, photos)
    if mismatch := frame_mismatch(gaussians, photos):
        warn(f"{splats} {mismatch} The scores below say nothing of its quality.")
    with redirect_stdout(sys.stderr):  # gsplat announces on stdout that it compiles.
        device = choose_device("auto")[0]
        asked = [lpips_metric(photos, lpips_weights, device)] if lpips or lpips_weights else []
        metrics = evaluate(gaussians, photos, device, metrics=(*METRICS, *asked), on_render=writer, focus=box)
    if metrics["psnr"] is None:
        raise InputError(
            "The masks leave no pixel of any held-out photo to score. In --masks, black is ignored."
        )
    if as_json:
        say(json.dumps(metrics, indent=2))
    else:
        say(
            f"{scores_line(metrics)}: "
            f"{metrics['gaussians']:,} Gaussians on {metrics['held_out']:,} held-out photos."
        )

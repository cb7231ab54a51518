"""`splat-densify eval`."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Suppress, arg

from splat_densify.cli.console import say, warn
from splat_densify.data.options import DatasetOptions
from splat_densify.data.wording import counted
from splat_densify.errors import InputError
from splat_densify.present.results.line import scores_line

if TYPE_CHECKING:
    from splat_densify.data.dataset import Dataset

_ALL = "--test-every 1 scores all photos, trained on or not."


def run(
    splats: Annotated[Path, arg(metavar="SPLATS")],
    dataset: Annotated[Path | None, arg(metavar="DATASET", help_behavior_hint="")] = None,
    /,
    *,
    options: Annotated[DatasetOptions, arg(name="")],
    typed: Suppress[frozenset[str]],
    as_json: Annotated[bool, arg(name="json")] = False,
    lpips: bool = False,
    lpips_weights: Annotated[Path | None, arg(metavar="PATH", help_behavior_hint="")] = None,
    save_renders: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None,
    focus: Annotated[str | None, arg(metavar="auto|BOX", help_behavior_hint="")] = None,
    depth: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None,
) -> None:
    """Score a splat file on held-out photos. A run's own dataset, split, size and masks are the defaults.

    Args:
        splats: A run's folder, or a .ply, .sog, .spz, .glb or .splat file in COLMAP's frame, from any tool.
        dataset: The dataset that they were trained on, or a run to score them like. Default: their run's.
        as_json: Print one JSON object with the keys of metrics.json, and nothing else. `compare` reads it.
        lpips: Also score by LPIPS. Needs the `metrics` extra, and downloads VGG-16 once (553 MB).
        lpips_weights: VGG-16's weights or their folder, in place of that download. It implies --lpips.
        save_renders: Write the renders and their photos as PNG, into renders/ and gt/ of this folder.
        focus: Also score the subject in this box, as `train --focus` does.
        depth: Measured depth maps to score the shape by. Default: the run's, or else the dataset's own.
    """
    metrics = score_file(splats, dataset, options, typed, lpips, lpips_weights, save_renders, focus, depth)
    if as_json:
        say(json.dumps(metrics, indent=2))
        return
    count = len(metrics["photos"])
    photos = counted(count, "held-out photo" if metrics["held_out"] == count else "photo")
    say(f"{scores_line(metrics)}: {metrics['gaussians']:,} Gaussians on {photos}.")


def score_file(
    path: Path,
    source: Path | None,
    options: DatasetOptions,
    typed: frozenset[str] = frozenset(),
    lpips: bool = False,
    lpips_weights: Path | None = None,
    save_renders: Path | None = None,
    focus: str | None = None,
    depth: Path | None = None,
) -> dict[str, Any]:
    """What `eval --json` prints: the scores, and what `compare` needs to know of the file and the dataset."""
    from splat_densify.data.dataset import load_dataset
    from splat_densify.data.run_record import holding_out, run_in, run_of, unseen_photos
    from splat_densify.data.splats.reading import splat_file
    from splat_densify.present.opening import open_splats, within_degree_3

    splats = open_splats(path)
    if splats.levelled:
        raise InputError(f"{path} was levelled, so the cameras no longer fit it. Export it without --level.")
    own, named = run_of(path, splats), source and run_in(source)
    like = named or own
    if like is not None:
        source = like.dataset() if named or source is None else source
        options = like.options(source, options, typed if focus is None else typed | {"importance"})
    elif source is None:
        raise InputError(f"{path} is not the result of a run in its folder. Give the DATASET to score it on.")
    dataset = load_dataset(source, options)
    for note in dataset.notes:
        warn(note)
    if named and "test_every" not in typed and (names := named.held_out()) is not None:
        dataset = holding_out(dataset, names)
    unseen = unseen_photos(splats, dataset, own)
    if unseen is not None and not ("test_every" in typed and options.test_every == 1):
        dataset = _only_unseen(path, dataset, unseen, chosen="test_every" in typed or named is not None)
    if not dataset.test:
        raise InputError(f"No photo is held out, so there is nothing to score. {_ALL}")
    if splats.antialiased:
        warn(f"{path} is marked as anti-aliased, and is drawn in that mode.")
    splats = within_degree_3(splats, path)

    from splat_densify.train.depth_use import DepthUse
    from splat_densify.train.device import choose_device
    from splat_densify.train.evaluation import METRICS, evaluate, lpips_metric
    from splat_densify.train.evaluation.renders import RenderWriter
    from splat_densify.train.evaluation.shape import measured_maps
    from splat_densify.train.focus import focus_box
    from splat_densify.train.start.alignment import frame_mismatch, placed

    splats = placed(splats, dataset)
    box = like.config.get("focus") if like and options.importance is None else None
    box = box if focus is None else focus_box(focus, dataset)
    used = like.config.get("depth_maps", {}) if like else {}
    trained_on = DepthUse(used.get("kind"), used.get("folder")).scored_folder(dataset)
    measured = measured_maps(dataset, depth or trained_on, needed=depth is not None)
    writer = None if save_renders is None else RenderWriter(save_renders, dataset)
    if mismatch := frame_mismatch(splats, dataset):
        warn(f"{path} {mismatch} The scores below say nothing of its quality.")
    with redirect_stdout(sys.stderr):  # gsplat announces on stdout that it compiles.
        device = choose_device("auto")[0]
        asked = [lpips_metric(dataset, lpips_weights, device)] if lpips or lpips_weights else []
        metrics = evaluate(
            splats, dataset, device, metrics=(*METRICS, *asked), on_render=writer, focus=box, depth=measured
        )
    if not (scored := metrics["photos"].keys()):
        raise InputError(
            "The masks leave no pixel of any held-out photo to score. In --masks, black is ignored."
        )
    if reason := metrics.get("depth_unscored"):
        warn(f"The shape is not scored. {reason}")
    held_out = len(scored & (unseen or set()))
    if unseen is None:
        warn(f"{path} does not say which photos it was trained on. If it saw these, the scores are too high.")
    elif held_out < len(scored):
        warn(f"Only {held_out:,} of these {counted(len(scored), 'photo')} were held out from its training.")
    return metrics | {
        "held_out": held_out,
        "exposure": bool(own and own.config.get("exposure")),
        "ply_bytes": splat_file(path).stat().st_size,
        "scored_on": {
            "dataset": str(source.resolve()),
            "fingerprint": dataset.fingerprint,
            **{name: (p := getattr(options, name)) and p.name for name in ("masks", "importance")},
        },
    }


def _only_unseen(path: Path, dataset: Dataset, unseen: frozenset[str], chosen: bool) -> Dataset:
    """The photos that the model never saw; if the split is `chosen`, only those that are in it."""
    from splat_densify.data.run_record import held_out_names, holding_out

    test = held_out_names(dataset)
    narrowed = holding_out(dataset, unseen.intersection(test) if chosen else unseen)
    if test and not narrowed.test:
        raise InputError(f"None of these photos was held out from the training of {path}. {_ALL}")
    if chosen and (left := len(test) - len(narrowed.test)):
        warn(f"Left out {left:,} of {counted(len(test), 'photo')}, since they were not held out from {path}.")
    return narrowed

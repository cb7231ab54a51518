"""`splat-densify inspect`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated

from tyro.conf import Suppress, arg

from splat_densify.cli.console import say
from splat_densify.data.options import DatasetOptions
from splat_densify.data.wording import counted, printable, some_of
from splat_densify.errors import InputError

if TYPE_CHECKING:
    from splat_densify.data.capture.model import FoundModel
    from splat_densify.data.dataset import Dataset

_MOST_MISS = 2.0  # pixels


def run(
    dataset: Annotated[Path, arg(metavar="DATASET")],
    /,
    options: Annotated[DatasetOptions, arg(name="")],
    typed: Suppress[frozenset[str]],
) -> None:
    """Show what a dataset holds, what would be used and what looks wrong. It makes every check of `train`.

    Args:
        dataset: A dataset's folder, its COLMAP model's folder or transforms.json, or a run trained on it.
    """
    from splat_densify.data.capture.opening import open_capture
    from splat_densify.data.dataset import build_dataset
    from splat_densify.data.run_record import dataset_of

    dataset, options = dataset_of(dataset, options, typed)
    found = open_capture(dataset, options.model)
    _section("Found", _found(found))  # shown even if the photos are then refused
    loaded = build_dataset(dataset, found, options)
    poses, doubts = _poses(loaded)
    _section("\nWill use", _used(loaded) | poses)
    notes = [*loaded.notes, *doubts, *_forecast(loaded)]
    say("\nNotes" if notes else "\nNothing looks wrong.")
    for note in notes:
        say(f"  {note}")


def _poses(dataset: "Dataset") -> tuple[dict[str, str], list[str]]:
    """The rows about the lens and the poses, and a note if fresh matches contradict them."""
    from splat_densify.data.capture.optics import fields_of_view
    from splat_densify.data.prepare.checking import misses

    rows = {"lens": f"{fields_of_view(view.lens for view in dataset.views)} across the longer side"}
    try:
        found = misses(dataset)
    except InputError:
        return rows | {"poses": "not checked, which needs the extra `capture`"}, []
    if not found:
        return rows | {"poses": "not checked: too few matches"}, []
    rows["poses"] = (
        f"miss fresh matches by {median(found.values()):.1f} px in {counted(len(found), 'pair')} of photos"
    )
    wrong = [f"{a} and {b}" for (a, b), miss in found.items() if miss > _MOST_MISS]
    note = (
        f"The poses look wrong: they miss the matches of {len(wrong)} of {counted(len(found), 'pair')} by "
        f"over {_MOST_MISS:g} px ({some_of(wrong, 2)}). `prepare` finds them anew from the photos, and "
        "training with --refine-poses mends small errors."
    )
    return rows, [note] * (len(wrong) > len(found) / 4)


def _forecast(dataset: "Dataset") -> Iterator[str]:
    """What `train` will make of the photos, with its default flags."""
    from splat_densify.data.background import has_alpha, plain_background
    from splat_densify.data.capture.depth_maps import depth_folder
    from splat_densify.data.exposure import UNSTEADY, exposure_spread
    from splat_densify.train.config.background import background_name

    if not dataset.train:
        yield "Every photo is held out, so `train` would refuse. --test-every 0 holds out none."
    if (spread := exposure_spread(dataset)) is not None and spread > UNSTEADY:
        yield (
            f"Exposure is unsteady: photos differ by about {spread:.0%} on the same points. Training will "
            "learn a correction for each photo, unless you pass --exposure off."
        )
    if color := plain_background(dataset):
        yield (
            f"The background is plain, so training will use --background {background_name(color)} and keep "
            "the subject alone. --background none turns that off."
        )
    elif has_alpha(dataset):
        yield "The photos are partly transparent. Training will keep those parts empty, on its --background."
    if dataset.depth_files or depth_folder(dataset.root, dataset.photo_folder.parent):
        import torch  # slow to load, and only this needs it

        from splat_densify.train.depth_use import choose_depth

        if note := choose_depth("auto", None, dataset, torch.device("cpu")).note:
            yield note


def _section(title: str, rows: dict[str, str]) -> None:
    say(title)
    for label, text in rows.items():
        say(f"  {label:<13}{printable(text)}")


def _tally(kinds: Iterable[str]) -> str:
    return some_of([f"{kind} ({count:,})" for kind, count in Counter(kinds).most_common()], 4)


def _found(found: "FoundModel") -> dict[str, str]:
    model = found.model
    return {
        "model": str(found.file or found.folder),
        "cameras": _tally(f"{lens.model} {lens.width}x{lens.height}" for lens in model.lenses.values()),
        "photos": f"{len(model.shots):,} registered",
        "points": f"{len(model.points):,}",
    }


def _used(dataset: "Dataset") -> dict[str, str]:
    views, held_out = dataset.views, [dataset.cameras[index].name for index in dataset.test]
    photos = len({view.picture.path for view in views})
    noun = "photo" if photos == len(views) else "view"  # a panorama has several
    rows = {
        "photos": f"{photos:,} in {dataset.photo_folder}",
        "sizes": _tally(f"{camera.width}x{camera.height}" for camera in dataset.cameras),
        "training": counted(len(dataset.train), noun),
        "held out": f"{counted(len(held_out), noun)}: {some_of(held_out)}" if held_out else "none",
        "points": f"{len(dataset.points):,}",
    }
    counts = {
        "undistorted": sum(not view.lens.is_pinhole for view in views),
        "masked": sum(view.mask is not None for view in views),
        "importance": sum(view.importance is not None for view in views),
    }
    return rows | {label: counted(count, noun) for label, count in counts.items() if count}

"""`splat-densify train`: hand the trainer's events to the display, the viewer and the report."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Positional, Suppress, arg

from splat_densify.cli.console import duration, file_size, is_main_rank, say, warn
from splat_densify.errors import InputError
from splat_densify.present.results.line import failure, scores_line
from splat_densify.present.viewer import Address, Viewer, serve
from splat_densify.suggesting import command, unused
from splat_densify.train.config import TrainConfig
from splat_densify.train.events import Finished, Interrupted, Progress, Started

if TYPE_CHECKING:
    from splat_densify.cli.progress import Display

_NOTABLE_COMPILE_SECONDS = 5
_FAILED = 3  # the exit status of a run that has not learned its scene


@dataclass(frozen=True)
class LiveView(Address):
    """Watching the run in a browser."""

    view: bool = False
    """Serve the scene while it trains. Needs the `viewer` extra."""


@dataclass(frozen=True, kw_only=True)
class _Flags(TrainConfig):  # type: ignore[misc]
    """Train Gaussians on a COLMAP dataset."""

    dataset: Annotated[Positional[Path | None], arg(metavar="DATASET", help_behavior_hint="")] = None  # type: ignore[assignment]
    """Photos with a COLMAP model or a transforms.json, or a run of them. Default: --resume's or --init's."""


def run(
    flags: Annotated[_Flags, arg(name="")],
    viewer: LiveView,
    typed: Suppress[frozenset[str]],
    tensorboard: bool = False,
) -> int:
    """Train Gaussians on a COLMAP dataset.

    Args:
        tensorboard: Log the curves and a few renders into --out. Needs the `tensorboard` extra.
    """
    values: dict[str, Any] = vars(flags) | {"dataset": flags.dataset or _dataset_of_run(flags)}
    values["explicit"] = typed & set(values)
    config = TrainConfig(**values)
    config.completed()  # Refuse a bad value now, not after the seconds that torch takes to load.
    if not viewer.view and (idle := sorted(typed & {"host", "port"})):
        raise InputError(
            f"--{idle[0]} is for the viewer, which is off. Add --view, or leave --{idle[0]} out."
        )
    again = ["--view"] * viewer.view + ["--tensorboard"] * tensorboard
    chosen = {"device": config.device, "host": viewer.host, "port": viewer.port}
    again += [f"--{name}={value}" for name, value in chosen.items() if name in typed]
    if not (viewer.view and is_main_rank()):
        return train_and_report(config, tensorboard=tensorboard, again=again)
    with serve(viewer) as live:
        try:
            status = train_and_report(config, live, tensorboard=tensorboard, again=again)
        except BaseException:
            live.remark(", stopped before it could finish")
            raise
        if status == 0 and sys.stdin is not None and sys.stdin.isatty():
            say(f"\nThe viewer stays open at {live.url}. Ctrl-C closes it.")
            live.wait()
    return status


def _dataset_of_run(flags: _Flags) -> Path:
    from splat_densify.data.run_record import REPLACEMENT, run_in

    folders = [flags.out / REPLACEMENT, flags.out] if flags.resume else []
    if flags.init is not None:
        folders.append(flags.init if flags.init.is_dir() else flags.init.parent)
    if (record := next(filter(None, map(run_in, folders)), None)) is None:
        raise InputError(
            "Give the DATASET to train on. Only a run to --resume, or that of --init, names its own."
        )
    return record.dataset()


def train_and_report(
    config: TrainConfig, viewer: Viewer | None = None, *, tensorboard: bool = False, again: Sequence[str] = ()
) -> int:
    """Run to the end, write the report and say what there is. Returns the exit status.

    `again` are the flags that no checkpoint stores, which the command to continue has to repeat.
    """
    from splat_densify.cli.progress import open_display

    with open_display() as display:
        ending = _follow(config, display, viewer, tensorboard)
        if isinstance(ending, tuple) and not (ending[1].out / "report.html").exists():
            display.activity("Writing the report")
            from splat_densify.present.report.page import write_report

            write_report(*ending, _cap(ending[0]), config.given())
    if isinstance(ending, Interrupted):
        launched = ", launch this with torchrun as before" if "WORLD_SIZE" in os.environ else ""
        warn(f"Stopped and saved at step {ending.step:,}. To continue{launched}:")
        dataset = [] if (config.dataset / "checkpoint.pt").exists() else [config.dataset]  # or it is a run
        warn(f"  {command('train', *dataset, '--out', config.out, '--resume', *again)}")
        return 128 + ending.signal
    if ending is None:
        return 0
    _summarise(*ending)
    if ending[1].out != config.out:
        warn(f"The earlier run in {config.out} is kept. Delete {ending[1].out} when you no longer need it.")
    return _FAILED if ending[1].metrics["failed"] else 0


def _follow(
    config: TrainConfig, display: Display, viewer: Viewer | None, tensorboard: bool
) -> tuple[Started, Finished] | Interrupted | None:
    """Show the run's events, and return how it ended: None on the ranks that write nothing."""
    display.activity("Loading the dataset")
    from splat_densify.cli.progress import Status
    from splat_densify.kernels.extension import import_gsplat

    import_gsplat(for_gpu=config.device != "cpu")  # before the trainer does, since gsplat 1.6 compiles then
    from splat_densify.present.results.tensorboard import TensorBoardLog
    from splat_densify.train.run import train

    matched = Status(1, None, unit="photo")

    def on_stereo(done: int, total: int) -> None:
        if done == 1:
            say("Matching the photos for more start points.")
        matched.steps = total
        matched.reach(done, time.monotonic())
        display.progress(matched)

    ending: tuple[Started, Finished] | Interrupted | None = None
    with ExitStack() as stack:
        log = stack.enter_context(closing(TensorBoardLog())) if tensorboard and is_main_rank() else None
        for event in stack.enter_context(closing(train(config, on_stereo))):
            if log:
                log(event)
            match event:
                case Started():
                    started, status = event, Status(event.settings.steps, _cap(event))
                    _introduce(started, viewer, config.out)
                    display.activity("Starting. The first run on a machine compiles its kernels")
                case Progress():
                    status.update(event, time.monotonic())
                    display.progress(status)
                    if viewer:
                        viewer.follow(started.snapshot, f", step {event.step:,} of {status.steps:,}")
                    if event.step >= status.steps:
                        display.activity("Saving and scoring")
                case Interrupted():
                    ending = event
                    if viewer:
                        viewer.show(
                            started.snapshot(), f", stopped at step {event.step:,} of {status.steps:,}"
                        )
                case Finished():
                    ending = started, event
                    if viewer:
                        viewer.show(event.splats, ", finished")
    return ending


def _cap(started: Started) -> int | None:
    """The budget, if the strategy keeps to it."""
    uncapped = started.settings.strategy in ("gsplat-default", "gsplat-absgrad")
    return None if uncapped else started.settings.budget


def _introduce(started: Started, viewer: Viewer | None, out: Path) -> None:
    dataset = started.dataset
    verb = f"Resuming at step {started.step:,}" if started.step else "Training"
    others = "held out" if started.held_out else "left out to test on"
    say(
        f"{verb} on {len(dataset.train):,} photos, with {len(dataset.test):,} {others}, "
        f"from {started.gaussians:,} Gaussians."
    )
    for note in started.notes:
        say(f"  {note}")
    if viewer:
        cameras = [dataset.cameras[index] for index in dataset.train]
        viewer.start(started.snapshot(), cameras, out.resolve().name)
        say(f"Watch it at {viewer.url}")


def _summarise(started: Started, finished: Finished) -> None:
    metrics, out = finished.metrics, finished.out
    say(
        f"\nTrained {metrics['gaussians']:,} Gaussians "
        f"in {metrics['steps']:,} steps and {duration(metrics['train_seconds'])}.",
        style="bold",
    )
    if (metrics["compile_seconds"] or 0) >= _NOTABLE_COMPILE_SECONDS:
        say(f"Compiling the kernels took another {duration(metrics['compile_seconds'])}.")
    if metrics["psnr"] is not None:
        photos = "Held out" if started.held_out else "On test photos, which --init may have been trained on"
        say(f"{photos}: {scores_line(metrics)}.", style="bold" if metrics["failed"] else "bold green")
    say("\nThe run's files:")
    width = len(str(out / "metrics.json"))
    for name, purpose in (
        ("splats.ply", "the scene, for any splat viewer"),
        ("report.html", "renders, curves and maps, for a browser"),
        ("metrics.json", "the scores"),
    ):
        say(f"  {out / name!s:<{width}}  {file_size((out / name).stat().st_size):>8}  {purpose}")
    if metrics["failed"]:
        warn(f"\nThis run failed. {failure(metrics)} The report says what to try.")
        return
    say("\nNext, orbit it, film it, or pack it as a web page or a small file:")
    for words in (
        ("view", out),
        ("render", out, "--out", unused(out / "tour", ".mp4")),
        ("export", out, unused(out / "scene", ".html")),
        ("export", out, unused(out / "splats", ".spz")),
    ):
        say(f"  {command(*words)}", style="cyan")

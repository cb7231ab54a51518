"""`splat-densify prepare`."""

import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import arg

from splat_densify.cli.console import duration, say
from splat_densify.data.wording import counted, one_per_line, printable
from splat_densify.suggesting import command, unused

if TYPE_CHECKING:
    from splat_densify.cli.progress import Display
    from splat_densify.data.prepare.pipeline import Prepared

_PLAIN_SECONDS = 15.0  # between two lines about one stage, in a log or a pipe
_FEW_PHOTOS = 15


def run(
    source: Annotated[Path, arg(metavar="PHOTOS|VIDEO")],
    /,
    out: Annotated[Path, arg(metavar="DATASET")],
    frames: Annotated[int | None, arg(metavar="N", help_behavior_hint="")] = None,
    fisheye: bool = False,
    fov: Annotated[float | None, arg(metavar="DEGREES", help_behavior_hint="")] = None,
    panorama: Literal["auto", "on", "off"] = "auto",
) -> None:
    """Find the camera poses of photos or a video with COLMAP, and write a dataset that `train` reads.

    Args:
        source: A folder of photos, a video, or a folder of videos. It is never changed.
        out: A new or empty folder.
        frames: How many frames to take from video. Default: three a second, from 40 to 300.
        fisheye: The lens bends straight lines, as an action camera's does.
        fov: The field of view across the longer side, for video and for photos without tags. Default: found.
        panorama: Whether the pictures are 360-degree panoramas. auto goes by their tags, or else their shape.
    """
    from splat_densify.cli.progress import open_display
    from splat_densify.data.prepare.extra import load_pycolmap
    from splat_densify.data.prepare.pipeline import prepare

    start = time.monotonic()
    load_pycolmap()  # first, because loading it sets a handler of its own
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too leaves nothing behind
    try:
        with open_display() as display:
            prepared = prepare(
                source,
                out,
                frames=frames,
                fisheye=fisheye,
                fov=fov,
                panorama=panorama,
                report=_Stages(display),
            )
    finally:
        signal.signal(signal.SIGTERM, usual)
    _summarise(prepared, time.monotonic() - start)
    train = command("train", out, "--out", unused(Path("out", out.resolve().name)))
    say(f"\nThe dataset is in {printable(out)}. Train it with:\n  {printable(train)}")


class _Stages:
    """Shows every count on a terminal, and elsewhere each stage's start and a count now and then."""

    def __init__(self, display: "Display") -> None:
        from splat_densify.cli.progress import PlainDisplay

        self._display, self._stage, self._shown = display, "", 0.0
        self._pause = _PLAIN_SECONDS if isinstance(display, PlainDisplay) else 0.1

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if stage != self._stage or now - self._shown >= self._pause:
            self._stage, self._shown = stage, now
            self._display.activity(f"{stage}: {done:,} of {total:,}")


def _summarise(prepared: "Prepared", seconds: float) -> None:
    placed = len(prepared.registered)
    total = placed + sum(map(len, prepared.left_out.values()))
    for note in prepared.notes:
        say(note)
    say(
        f"Registered {placed:,} of {total:,} photos in {duration(seconds)}: "
        f"{counted(prepared.cameras, 'camera')}, {counted(prepared.points, 'point')}, "
        f"a field of view of {prepared.field_of_view}, a mean error of {prepared.error:.2f} px.",
        style="bold",
    )
    for reason, names in prepared.left_out.items():
        say(f"Left out {counted(len(names), 'photo')}. {reason}:{one_per_line(names)}")
    if placed < _FEW_PHOTOS:
        say("So few photos will look right only from near where they were taken. 20 or more do better.")

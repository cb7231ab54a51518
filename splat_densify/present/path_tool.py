"""The viewer's editor of camera paths: key views, a preview, and the file that `render --path` films."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.interpolate import PchipInterpolator

from splat_densify.data.splats import Splats
from splat_densify.errors import InputError
from splat_densify.present.camera_path import FRAMES_PER_SECOND, CameraPath
from splat_densify.present.cropping import Box
from splat_densify.present.framing import Framing
from splat_densify.present.path_files import Route, write_route
from splat_densify.present.viser_scene import from_viewer, paragraph
from splat_densify.suggesting import command, unused

if TYPE_CHECKING:
    from viser import ClientHandle, GuiEvent, ViserServer

_LONGER_SIDE = 1280
_SECONDS, _SHORTEST, _LONGEST = 8.0, 0.5, 600.0
_PAUSE = 0.2  # in radians: the move that two equal keys count as
_EMPTY = "Add two or more views."


class PathTool:
    """`source` is the file of `splats`, and `crop` gives the box of what is on show, if there is one.

    All visitors share the one path. Its film has the shape of the window that last worked on it.
    """

    def __init__(
        self,
        server: ViserServer,
        splats: Splats,
        framing: Framing,
        crop: Callable[[], Box | None],
        source: Path,
    ) -> None:
        self._splats, self._framing, self._crop, self._source = splats, framing, crop, source
        self._busy, self._stopped = threading.Lock(), threading.Event()
        self._stopped.set()
        self._keys: list[tuple[int, np.ndarray]] = []  # a number, and the eye and the target in viser's frame
        self._chosen = 0  # an index of those
        self._numbers, self._aspect, self._unsaved = count(1), 1.0, False
        self._commands: list[str] = []

        gui = server.gui
        self._on = gui.add_checkbox("Path", False, hint="Make a camera path for `render`.")
        with gui.add_folder(None, visible=False) as self._panel:
            add = gui.add_button("Add this view")
            self._note = gui.add_html(paragraph(_EMPTY))
            visit = gui.add_button_group("Go to", ["Previous", "Next"])
            edit = gui.add_button_group("Change", ["Earlier", "Later", "Remove"])
            self._seconds = gui.add_number("Seconds", _SECONDS, min=_SHORTEST, max=_LONGEST, step=0.1)
            self._play, save = gui.add_button("Preview"), gui.add_button("Save")
            self._text = gui.add_text(
                "Command", "", multiline=True, visible=False, hint="It films the saved path."
            )
        self._on.on_update(lambda _: setattr(self._panel, "visible", self._on.value))
        add.on_click(self._when_used(lambda client, _: self._add(client)))
        visit.on_click(self._when_used(self._visit))
        edit.on_click(self._when_used(lambda _, action: self._edit(action)))
        save.on_click(self._when_used(lambda *_: self._save()))
        self._seconds.on_update(self._when_used(lambda *_: self._changed()))
        self._play.on_click(self._preview)

    def close(self) -> list[str]:
        """Save a path that would be lost. Returns the commands that film the saved ones."""
        self._stopped.set()
        with self._busy:
            if self._unsaved and len(self._keys) > 1:
                self._write()
        return self._commands

    def _when_used(self, act: Callable[[ClientHandle, str], None]) -> Callable[[GuiEvent], None]:
        def handle(event: GuiEvent) -> None:
            if event.client:  # and not our own change
                self._stopped.set()
                with self._busy:
                    self._aspect = event.client.camera.aspect
                    act(event.client, event.target.value)

        return handle

    def _add(self, client: ClientHandle) -> None:
        self._chosen = len(self._keys)
        self._keys.append((next(self._numbers), np.array([client.camera.position, client.camera.look_at])))
        self._changed()

    def _visit(self, client: ClientHandle, which: str) -> None:
        if self._keys:
            self._chosen = (self._chosen + (1 if which == "Next" else -1)) % len(self._keys)
            _look(client, self._keys[self._chosen][1])
            self._list()

    def _edit(self, action: str) -> None:
        if self._keys:
            key = self._keys.pop(self._chosen)
            self._chosen = max(self._chosen + (1 if action == "Later" else -1), 0)
            if action != "Remove":
                self._chosen = min(self._chosen, len(self._keys))
                self._keys.insert(self._chosen, key)
            self._changed()

    def _changed(self) -> None:
        self._unsaved, self._text.visible = True, False
        self._list()

    def _list(self) -> None:
        names = [
            f"[{key[0]}]" if index == self._chosen else str(key[0]) for index, key in enumerate(self._keys)
        ]
        self._note.content = paragraph("Views " + " \u2192 ".join(names) if names else _EMPTY)

    def _frames(self) -> np.ndarray:
        seconds = min(max(self._seconds.value, _SHORTEST), _LONGEST)
        return between(np.array([view for _, view in self._keys]), round(seconds * FRAMES_PER_SECOND))

    def _ready(self) -> bool:
        if len(self._keys) < 2:
            self._note.content = paragraph("A path needs two views or more.", fault=True)
        return len(self._keys) > 1

    def _preview(self, event: GuiEvent) -> None:
        """At the film's pace, so a slow browser skips frames. A second click stops it."""
        with self._busy:
            if not (self._stopped.is_set() and event.client and self._ready()):
                return self._stopped.set()
            self._stopped = stopped = threading.Event()
            frames, self._aspect, self._play.label = self._frames(), event.client.camera.aspect, "Stop"
        start, index = time.monotonic(), 0
        while index < len(frames) - 1 and not stopped.wait(1 / FRAMES_PER_SECOND):
            index = min(int((time.monotonic() - start) * FRAMES_PER_SECOND), len(frames) - 1)
            _look(event.client, frames[index])
        stopped.set()
        self._play.label = "Preview"

    def _save(self) -> None:
        try:
            if self._ready():
                self._note.content = paragraph(
                    f"Saved as {self._write()}, in the folder where the viewer was started."
                )
                self._text.value, self._text.visible = self._commands[-1], True  # type: ignore[misc]
        except (OSError, InputError) as error:
            self._note.content = paragraph(f"The path was not saved: {error}", fault=True)

    def _write(self) -> Path:
        """Under a new name, so that no earlier path is replaced."""
        framing, splats, frames = self._framing, self._splats, self._frames()
        forward = frames[:, 1] - frames[:, 0]
        forward /= np.linalg.norm(forward, axis=1, keepdims=True)
        heading = np.arctan2(forward[:, 1], forward[:, 0])
        right = np.column_stack([np.sin(heading), -np.cos(heading), 0 * heading])
        rotations = np.stack([right, np.cross(forward, right), forward], axis=1) @ framing.upright()
        size = (
            2 * max(round(_LONGER_SIDE / 2 * min(share, 1)), 1) for share in (self._aspect, 1 / self._aspect)
        )
        cameras = CameraPath(rotations, from_viewer(frames[:, 0], framing)).cameras(
            framing, splats.offset, *size
        )
        if box := self._crop():  # The file has no way to say that a side is open.
            reach = np.linalg.norm(framing.target) + 1e6 * framing.distance
            box = Box(box.axes, box.low.clip(-reach, reach), box.high.clip(-reach, reach))
        file = unused(Path("camera_path"), ".json")
        write_route(file, Route(cameras, crop=box, background=splats.background), splats.offset)
        film = unused(Path(file.stem), ".mp4")
        self._commands.append(command("render", self._source, "--path", file, "--out", film))
        self._unsaved = False
        return file


def between(keys: np.ndarray, frames: int) -> np.ndarray:
    """[F, 2, 3]: an eye and a target for each frame. Each of `keys` [K, 2, 3] is one of them. z is up.

    The target, the distance and the angles are what is blended. So the camera swings around a subject, the
    shorter way, and never rolls. Each stretch gets time for its length.
    """
    targets, (x, y, z) = keys[:, 1], (keys[:, 0] - keys[:, 1]).T
    distances = np.linalg.norm([x, y, z], axis=0)
    orbits = np.column_stack([np.unwrap(np.arctan2(y, x)), np.arctan2(z, np.hypot(x, y)), np.log(distances)])
    pans = np.diff(targets, axis=0) / np.sqrt(distances[1:] * distances[:-1])[:, None]
    moves = np.linalg.norm(np.hstack([np.diff(orbits, axis=0), pans]), axis=1).clip(_PAUSE)
    spare = max(frames - len(keys), 0)
    stops = np.round(np.append(0, np.cumsum(moves)) / moves.sum() * spare) + np.arange(len(keys))
    blended = PchipInterpolator(stops, np.hstack([orbits, targets]))(np.arange(stops[-1] + 1))
    (heading, pitch, log_distance), targets = blended[:, :3].T, blended[:, 3:]
    away = np.column_stack([np.cos(heading) * np.cos(pitch), np.sin(heading) * np.cos(pitch), np.sin(pitch)])
    return np.stack([targets + away * np.exp(log_distance)[:, None], targets], axis=1)


def _look(client: ClientHandle, view: np.ndarray) -> None:
    with client.atomic():  # Setting the position moves the target too, so it comes first.
        client.camera.position, client.camera.look_at = view

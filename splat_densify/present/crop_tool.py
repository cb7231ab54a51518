"""A box in the viewer whose sides can be dragged. It shows a crop, and the flags of `export` that make it."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.errors import InputError
from splat_densify.present.cropping import Box, subject_box
from splat_densify.present.framing import Framing, up_direction
from splat_densify.present.levelling import level_axes, level_origin
from splat_densify.present.viser_scene import DISTANCE, paragraph, to_viewer

if TYPE_CHECKING:
    from viser import CameraHandle, GuiEvent, TransformControlsEvent, ViserServer

_SHOWN_WHILE_DRAGGING = 100_000
_CORNERS = np.array(list(product((0, 1), repeat=3)))
_EDGES = np.array([(a, b) for a in _CORNERS for b in _CORNERS if (b >= a).all() and (b - a).sum() == 1])
_FAR = 100 * DISTANCE  # where an open side is drawn
_ROUNDING = 1e-3  # of a flag's numbers, as a share of the longest side


class CropTool:
    """`show` is given the rows to draw. All visitors share the one box."""

    def __init__(
        self,
        server: ViserServer,
        splats: Splats,
        cameras: Sequence[Camera],
        framing: Framing,
        show: Callable[[np.ndarray, str], None],
    ) -> None:
        self._splats, self._cameras, self._framing, self._show = splats, cameras, framing, show
        self._zoom = DISTANCE / framing.distance
        self._busy = threading.Lock()
        self._axes, self._origin = np.eye(3), np.zeros(3)  # of the box's coordinates, in those of `splats`
        self._levelled = False  # whether those coordinates are the level ones
        self._corners = np.zeros((0, 3))  # the low and the high one, once the box has been asked for
        self._automatic = True  # until a side is dragged or typed
        self._before_turning: np.ndarray | None = None  # the corners to return to if Level is switched back
        self._crop = ""  # the flag; the picture goes by its numbers, so that `export` keeps the same

        self._on = server.gui.add_checkbox("Crop", False, hint="Show a box, and hide what lies outside it.")
        self._level = server.gui.add_checkbox(
            "Level", bool(cameras), visible=False, hint="Keep the box upright, and not along the file's axes."
        )
        self._text = server.gui.add_text(
            "Flags", "", multiline=True, visible=False, hint="Copy them to `export`. You can type here too."
        )
        self._fault = server.gui.add_html("")
        self._frame = server.scene.add_frame("/crop", show_axes=False, visible=False)
        self._edges = server.scene.add_line_segments(
            "/crop/edges", np.zeros((12, 2, 3)), (255, 200, 0), thickness=2, thickness_units="screen"
        )
        self._handles = {}
        for side, axis in product(range(2), range(3)):
            outwards = Rotation.align_vectors([np.eye(3)[axis] * (2 * side - 1)], [np.eye(3)[axis]])[0]
            self._handles[side, axis] = handle = server.scene.add_transform_controls(
                f"/crop/{'-+'[side]}{'xyz'[axis]}",
                scale=60,
                line_width=5,
                fixed=True,
                active_axes=(axis == 0, axis == 1, axis == 2),
                disable_sliders=True,
                disable_rotations=True,
                depth_test=False,
                wxyz=np.roll(outwards.as_quat(), 1),
            )
            handle.on_update(partial(self._dragged, side, axis))
        self._on.on_update(self._switched)
        self._level.on_update(self._turned)
        self._text.on_update(self._typed)

    @property
    def flags(self) -> str:
        """Empty while the box is off."""
        return "--level " * self._levelled + self._crop if self._on.value else ""

    def box(self) -> Box | None:
        """That of the flags, in the coordinates of the Gaussians."""
        return self._box() if self._on.value and self._crop else None

    def _switched(self, event: GuiEvent) -> None:
        with self._busy:
            if not len(self._corners):
                self._use_coordinates(self._level.value)
                self._find_box()
                if event.client:
                    self._step_back(event.client.camera)
            self._frame.visible = self._text.visible = self._fault.visible = self._on.value
            self._level.visible = self._on.value and bool(self._cameras)
            self._refresh()

    def _turned(self, event: GuiEvent) -> None:
        """A box that the user has set becomes the smallest in the other axes that holds the same."""
        if event.client is None:  # our own change
            return
        with self._busy:
            if self._level.value == self._levelled or not self._crop:
                return
            kept = self._splats.means[self._rows()]
            self._use_coordinates(self._level.value)
            if self._automatic:
                self._find_box()
            elif self._before_turning is not None:
                self._corners, self._before_turning = self._before_turning, None
            else:
                self._before_turning = self._corners
                if len(local := (kept - self._origin) @ self._axes.T):
                    margin = _ROUNDING * (np.ptp(local, axis=0).max() or 1)
                    self._corners = np.array([local.min(axis=0) - margin, local.max(axis=0) + margin])
            self._retype()
            self._refresh()

    def _dragged(self, side: int, axis: int, event: TransformControlsEvent) -> None:
        # A large scene cannot follow every move, so moves are skipped while one is shown, but never the last.
        last = event.phase == "end"
        if self._busy.acquire(blocking=last):
            try:
                self._automatic, self._before_turning = False, None
                self._corners[side, axis] = event.target.position[axis] / self._zoom
                if last:
                    self._corners.sort(axis=0)
                self._retype()
                self._refresh(held=None if last else (side, axis))
            finally:
                self._busy.release()

    def _typed(self, event: GuiEvent) -> None:
        """The text means what it would to `export`. Level follows it."""
        if event.client is None:  # our own change
            return
        with self._busy:
            try:
                level, box = self._read(self._text.value)
            except InputError as error:
                self._fault.content = paragraph(f"{error} The box has not changed.", fault=True)
                return
            self._use_coordinates(level)
            self._level.value, self._before_turning = level, None  # type: ignore[misc]  # as in `_retype`
            if box is None:
                self._find_box()
            else:
                self._automatic, self._corners, self._fault.content = False, np.array([box.low, box.high]), ""
                self._crop = "--crop=" + ",".join(f"{value:.15g}" for value in self._corners.flat)
            self._refresh()

    def _read(self, text: str) -> tuple[bool, Box | None]:
        """Whether to level, and the box. None stands for the automatic one."""
        rest, level = re.subn(r"(?<!\S)--level(?!\S)", " ", text)
        corners = re.sub(r"^\s*--crop[=\s]", "", rest).strip().strip("'\"")
        if level and not (self._cameras or self._splats.levelled):
            raise InputError("--level needs cameras. Start `view` with --dataset.")
        try:
            return bool(level and self._cameras), None if corners == "auto" else Box.typed(corners)
        except InputError:
            raise InputError("Give --crop=X0,Y0,Z0,X1,Y1,Z1 or auto, and no flag but --level.") from None

    def _retype(self) -> None:
        self._crop = Box(np.eye(3), self._corners.min(axis=0), self._corners.max(axis=0)).flag()
        self._text.value, self._fault.content = self.flags, ""  # type: ignore[misc]  # mypy misses the setter

    def _use_coordinates(self, level: bool) -> None:
        self._levelled, self._axes, self._origin = level, np.eye(3), np.zeros(3)
        if level:
            self._axes = level_axes(up_direction(self._cameras), self._cameras)
            self._origin = level_origin(self._cameras) - self._splats.offset
        upright = self._framing.upright()
        self._frame.wxyz = np.roll(Rotation.from_matrix(upright @ self._axes.T).as_quat(), 1)
        self._frame.position = to_viewer(self._origin, self._framing)

    def _find_box(self) -> None:
        box = subject_box(self._splats, self._cameras, self._axes)
        self._automatic, self._corners = True, np.array([box.low, box.high]) - self._axes @ self._origin
        self._retype()

    def _step_back(self, camera: CameraHandle) -> None:
        """Until the arrows are in sight. The photos were often taken from within the box."""
        pivot = self._axes @ (self._framing.target - self._origin)
        reach = np.abs(self._corners - pivot).max() * self._zoom
        away = camera.position - camera.look_at
        narrower = np.arctan(np.tan(camera.fov / 2) * min(camera.aspect, 1))  # the width, on a phone
        scale = 1.2 * reach / np.sin(narrower) / np.linalg.norm(away)
        if scale > 1:
            target = camera.look_at  # Setting the position moves it too.
            camera.position, camera.look_at = target + scale * away, target

    def _refresh(self, held: tuple[int, int] | None = None) -> None:
        if not self._on.value:
            return self._show(np.arange(len(self._splats)), "")
        middle = self._axes @ (self._framing.target - self._origin) * self._zoom
        drawn = (self._corners * self._zoom).clip(middle - _FAR, middle + _FAR)
        self._edges.points = drawn[_EDGES, range(3)].astype(np.float32)
        for (side, axis), handle in self._handles.items():
            if (side, axis) != held:
                handle.position = np.where(np.arange(3) == axis, drawn[side], drawn.mean(axis=0))
        rows = self._rows()
        stride = len(rows) // _SHOWN_WHILE_DRAGGING + 1 if held else 1
        self._show(rows[::stride], f", {len(rows):,} in the box")

    def _rows(self) -> np.ndarray:
        return np.flatnonzero(self._box().holds(self._splats))

    def _box(self) -> Box:
        box, shift = Box.typed(self._crop.partition("=")[2]), self._axes @ self._origin
        return Box(self._axes, box.low + shift, box.high + shift)

"""A box in the viewer whose sides can be dragged. It shows a crop, and the flags of `export` that make it."""

from __future__ import annotations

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
from splat_densify.present.viser_scene import DISTANCE

if TYPE_CHECKING:
    from viser import CameraHandle, GuiEvent, TransformControlsEvent, ViserServer

_SHOWN_WHILE_DRAGGING = 100_000
_CORNERS = np.array(list(product((0, 1), repeat=3)))
_EDGES = np.array([(a, b) for a in _CORNERS for b in _CORNERS if (b >= a).all() and (b - a).sum() == 1])
_FAR = 100 * DISTANCE  # where an open side is drawn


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
        self._corners = np.zeros((0, 3))  # the low and the high one, once the box has been asked for

        self._on = server.gui.add_checkbox("Crop", False, hint="Show a box, and hide what lies outside it.")
        self._level = server.gui.add_checkbox(
            "Level", bool(cameras), visible=False, hint="Keep the box upright, and not along the file's axes."
        )
        self._text = server.gui.add_text(
            "Flags", "", multiline=True, visible=False, hint="Copy them to `export`. You can type here too."
        )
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
        self._level.on_update(self._levelled)
        self._text.on_update(self._typed)

    @property
    def flags(self) -> str:
        """Empty while the box is off."""
        return "--level " * self._level.value + self._box().flag() if self._on.value else ""

    def _box(self) -> Box:
        return Box(np.eye(3), self._corners.min(axis=0), self._corners.max(axis=0))

    def _switched(self, event: GuiEvent) -> None:
        with self._busy:
            if not len(self._corners):
                self._start_box()
                if event.client:
                    self._step_back(event.client.camera)
            self._frame.visible = self._text.visible = self._on.value
            self._level.visible = self._on.value and bool(self._cameras)
            self._refresh()

    def _levelled(self, _: GuiEvent) -> None:
        with self._busy:
            self._start_box()
            self._refresh()

    def _dragged(self, side: int, axis: int, event: TransformControlsEvent) -> None:
        # A large scene cannot follow every move, so moves are skipped while one is shown, but never the last.
        last = event.phase == "end"
        if self._busy.acquire(blocking=last):
            try:
                self._corners[side, axis] = event.target.position[axis] / self._zoom
                if last:
                    self._corners.sort(axis=0)
                self._refresh(held=None if last else (side, axis))
            finally:
                self._busy.release()

    def _typed(self, event: GuiEvent) -> None:
        if event.client is None:  # our own change
            return
        try:
            box = Box.typed(self._text.value.rpartition("crop")[2].lstrip("= "))
        except InputError:  # Half typed.
            return
        with self._busy:
            self._corners = np.array([box.low, box.high])
            self._refresh(retype=False)

    def _start_box(self) -> None:
        self._axes, self._origin = np.eye(3), np.zeros(3)
        if self._level.value:
            self._axes = level_axes(up_direction(self._cameras), self._cameras)
            self._origin = level_origin(self._cameras) - self._splats.offset
        box = subject_box(self._splats, self._cameras, self._axes)
        self._corners = np.array([box.low, box.high]) - self._axes @ self._origin
        upright = self._framing.upright()
        self._frame.wxyz = np.roll(Rotation.from_matrix(upright @ self._axes.T).as_quat(), 1)
        self._frame.position = upright @ (self._origin - self._framing.target) * self._zoom

    def _step_back(self, camera: CameraHandle) -> None:
        """Until the arrows are in sight. The photos were often taken from within the box."""
        pivot = self._axes @ (self._framing.target - self._origin)
        reach = np.abs(self._corners - pivot).max() * self._zoom
        away = camera.position - camera.look_at
        scale = 1.2 * reach / np.sin(camera.fov / 2) / np.linalg.norm(away)
        if scale > 1:
            target = camera.look_at  # Setting the position moves it too.
            camera.position, camera.look_at = target + scale * away, target

    def _refresh(self, held: tuple[int, int] | None = None, retype: bool = True) -> None:
        if not self._on.value:
            return self._show(np.arange(len(self._splats)), "")
        middle = self._axes @ (self._framing.target - self._origin) * self._zoom
        drawn = (self._corners * self._zoom).clip(middle - _FAR, middle + _FAR)
        self._edges.points = drawn[_EDGES, range(3)].astype(np.float32)
        for (side, axis), handle in self._handles.items():
            if (side, axis) != held:
                handle.position = np.where(np.arange(3) == axis, drawn[side], drawn.mean(axis=0))
        box, shift = self._box(), self._axes @ self._origin
        if retype:
            self._text.value = self.flags  # type: ignore[misc]  # mypy misses the setter
            box = Box.typed(box.flag().partition("=")[2])  # as rounded, so that `export` keeps the same
        rows = np.flatnonzero(Box(self._axes, box.low + shift, box.high + shift).holds(self._splats))
        stride = len(rows) // _SHOWN_WHILE_DRAGGING + 1 if held else 1
        self._show(rows[::stride], f", {len(rows):,} in the box")

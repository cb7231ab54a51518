"""A ruler in the viewer. Two points and their real distance give the `--scale` of `export` and `mesh`."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splat_densify.data.splats import Splats
from splat_densify.data.splats.packing import MAX_LOG_SCALE
from splat_densify.present.cropping import Box
from splat_densify.present.framing import Framing
from splat_densify.present.viser_scene import NEAR, from_viewer, paragraph, to_viewer

if TYPE_CHECKING:
    from viser import GuiEvent, SceneClickEvent, ViserServer

_METRES = {"": 1, "m": 1, "cm": 0.01, "mm": 0.001, "km": 1000, "in": 0.0254, "ft": 0.3048}
# In 1,500 the comma may be a decimal one or not.
_LENGTH = re.compile(r"(?![1-9][0-9]{0,2},[0-9]{3}(?![0-9]))([0-9]*[.,]?[0-9]+) *([a-z]*)")
_BLUR = math.sqrt(0.3)  # in pixels: every rasterizer widens a Gaussian by this much
_FAINTEST = 0.2  # the alpha below which a click has met nothing
_YELLOW = 255, 200, 0


class Ruler:
    """`crop` gives the box of what is on show, if there is one. All visitors share the one ruler."""

    def __init__(
        self, server: ViserServer, splats: Splats, framing: Framing, crop: Callable[[], Box | None]
    ) -> None:
        self._scene, self._splats, self._framing, self._crop = server.scene, splats, framing, crop
        self._busy = threading.Lock()
        self._points: list[np.ndarray] = []  # in the coordinates of `splats`
        self.flag = ""

        self._on = server.gui.add_checkbox("Ruler", False, hint="Measure, and find the scene's true scale.")
        self._note = server.gui.add_html("", visible=False)
        self._real = server.gui.add_text(
            "Real length", "", visible=False, hint=f"In metres, or with a unit: {', '.join([*_METRES][1:])}."
        )
        self._text = server.gui.add_text(
            "Scale flag", "", visible=False, hint="Copy it to `export` or `mesh`."
        )
        self._on.on_update(self._switched)
        self._real.on_update(self._typed)

    def _switched(self, _: GuiEvent) -> None:
        with self._busy:
            self._note.visible = self._real.visible = self._text.visible = self._on.value
            self._scene.remove_click_callback(self._clicked)
            if self._on.value:
                self._scene.on_click()(self._clicked)
            self._draw()
            self._measure()

    def _typed(self, _: GuiEvent) -> None:
        with self._busy:
            self._measure()

    def _clicked(self, event: SceneClickEvent) -> None:
        """A third point starts again."""
        with self._busy:
            camera, box, framing = event.client.camera, self._crop(), self._framing
            point = surface_point(
                self._splats.select(box.holds(self._splats)) if box else self._splats,
                from_viewer(np.array(event.ray_origin), framing),
                np.array(event.ray_direction) @ framing.upright(),
                near=NEAR * framing.distance,
                blur=_BLUR * 2 * framing.half_height(camera.aspect) / camera.image_height,
            )
            if point is None:
                self._note.content = paragraph(
                    "There is nothing solid there. Pick another point.", fault=True
                )
                return
            self._points = [*self._points, point] if len(self._points) == 1 else [point]
            self._draw()
            self._measure()

    def _draw(self) -> None:
        self._scene.add_frame("/ruler", show_axes=False, visible=self._on.value)
        if self._points:
            ends = to_viewer(np.array(self._points), self._framing)
            dots = np.stack([ends, ends + 1e-4], axis=1)  # A short, thick line has round ends.
            for name, segments, thickness in ("dots", dots, 9), ("line", ends[None, [0, -1]], 2):
                self._scene.add_line_segments(
                    f"/ruler/{name}", segments, _YELLOW, thickness=thickness, thickness_units="screen"
                )

    def _measure(self) -> None:
        length = math.dist(*self._points) if len(self._points) == 2 else 0
        real, self.flag = metres(self._real.value), ""
        if not length:
            note = paragraph("Pick the second point." if len(self._points) == 1 else "Pick two points.")
        elif real or not self._real.value.strip():
            self.flag = f"--scale={real / length:.5g}" if real else ""
            note = paragraph(f"They are {length:.4g} units apart.{'' if real else ' Type the real length.'}")
        else:
            note = paragraph("Type a length above 0, such as 1.5, 150 cm or 5 ft.", fault=True)
        self._note.content, self._text.value = note, self.flag  # type: ignore[misc]  # mypy misses the setter


def metres(text: str) -> float | None:
    """A length as people type it. None if it is not one."""
    match = _LENGTH.fullmatch(text.strip().lower())
    length = float(match[1].replace(",", ".")) * _METRES.get(match[2], 0) if match else 0
    return length if 0 < length < math.inf else None


def surface_point(
    splats: Splats, eye: np.ndarray, ray: np.ndarray, near: float, blur: float
) -> np.ndarray | None:
    """Where a ray has lost half the light that it loses at all, if that is enough to see.

    Each Gaussian counts where its density peaks along the ray, as in `render.geometry`, which would have the
    viewer load torch for one pixel. `blur` is an angle.
    """
    ray, hits = ray / np.linalg.norm(ray), []
    for block in splats.blocks():
        offsets = block.means - eye
        along = offsets @ ray
        scales = np.hypot(np.exp(block.log_scales.clip(-MAX_LOG_SCALE, MAX_LOG_SCALE)), blur * along[:, None])
        close = np.linalg.norm(offsets - along[:, None] * ray, axis=1) < 3 * scales.max(axis=1)
        if (rows := close & (along > near)).any():
            axes = Rotation.from_quat(block.quats[rows][:, [1, 2, 3, 0]]).as_matrix() / scales[rows, None]
            rays, centres = ray @ axes, np.einsum("ni,nij->nj", offsets[rows], axes)
            peaks = (rays * centres).sum(axis=1) / np.square(rays).sum(axis=1)
            misses = np.square(centres - peaks[:, None] * rays).sum(axis=1)
            hits.append([peaks, expit(block.opacity_logits[rows]) * np.exp(-misses / 2) * (peaks > near)])
    if not hits:
        return None
    peaks, alphas = np.hstack(hits)
    order = np.argsort(peaks)
    lost = 1 - np.cumprod(1 - alphas[order])
    return eye + peaks[order[np.argmax(lost >= lost[-1] / 2)]] * ray if lost[-1] > _FAINTEST else None

"""Showing Gaussians with viser. The browser draws them, so orbiting costs training nothing."""

from __future__ import annotations

import io
import json
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from importlib.resources import files
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from splat_densify.errors import InputError
from splat_densify.present.text import escape_controls

if TYPE_CHECKING:
    from pathlib import Path

    from numpy import ndarray
    from viser import ViserServer

    from splat_densify.data.dataset import Camera
    from splat_densify.data.splats import Splats
    from splat_densify.present.crop_tool import CropTool
    from splat_densify.present.framing import Framing
    from splat_densify.present.path_tool import PathTool
    from splat_densify.present.ruler import Ruler

_SECONDS_TO_DELIVER = 1.0


@dataclass(frozen=True)
class Address:
    """Where the viewer listens."""

    host: Annotated[str, arg(metavar="ADDRESS")] = "127.0.0.1"
    """The default admits this machine only. 0.0.0.0 admits everyone who can reach it, without a password."""
    port: Annotated[int, arg(metavar="N")] = 8080
    """If it is taken, the next free one is used."""


class Viewer:
    """Shows one scene, which may change."""

    def __init__(self, server: ViserServer) -> None:
        self._server = server
        self._framing: Framing | None = None
        self._cameras: Sequence[Camera] = ()
        self._tables: tuple[ndarray, ...] = ()
        self._count, self._next_update = 0, 0.0
        self._call(read_script("shader.js"))
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        server.scene.configure_environment_map(None)  # Unused, and viser dims the page until it has loaded.
        self._caption = server.gui.add_markdown("Waiting for Gaussians.")  # A page lacks this panel.

    @property
    def url(self) -> str:
        host = self._server.get_host()
        host = "127.0.0.1" if host == "0.0.0.0" else f"[{host}]" if ":" in host else host
        return f"http://{host}:{self._server.get_port()}"

    def start(self, splats: Splats, cameras: Sequence[Camera], name: str) -> None:
        """Stand the scene upright and show it, from one of `cameras` if there are any."""
        import numpy as np

        from splat_densify.present.closeup import close_up
        from splat_densify.present.framing import frame
        from splat_densify.present.viser_scene import DISTANCE, NEAR, to_viewer

        self._framing = framing = close_up(splats, frame(splats, cameras))
        self._cameras = cameras
        self._call(read_script("overlay.js"), escape_controls(name))
        tall = framing.half_height(framing.aspect)
        self._call(read_script("controls.js"), tall * framing.aspect, tall)
        camera = self._server.initial_camera
        camera.position = to_viewer(framing.eye, framing)
        camera.look_at = (0.0, 0.0, 0.0)
        camera.fov = framing.field_of_view
        camera.near, camera.far = DISTANCE * NEAR, DISTANCE * 1000
        self._server.scene.set_background_image(np.array([[splats.background]], np.uint8), format="png")
        self.show(splats)

    def show(self, splats: Splats, remark: str = "") -> None:
        """Replace the Gaussians, and leave each visitor's view as it is."""
        from splat_densify.present.viser_scene import for_viser

        assert self._framing is not None, "start() comes first"
        self._tables = for_viser(splats, self._framing, self._cameras)
        self._count = len(splats)
        self._show_rows(slice(None), remark)

    def offer_tools(self, splats: Splats, source: Path) -> tuple[CropTool, Ruler, PathTool]:
        """Add them to the panel. `splats` are those on show, from `source`, and all of them can be drawn."""
        from splat_densify.present.crop_tool import CropTool
        from splat_densify.present.path_tool import PathTool
        from splat_densify.present.ruler import Ruler

        assert self._framing is not None, "start() comes first"
        server, framing = self._server, self._framing
        crop = CropTool(server, splats, self._cameras, framing, self._show_rows)
        return (
            crop,
            Ruler(server, splats, framing, crop.box),
            PathTool(server, splats, framing, crop.box, source),
        )

    def remark(self, remark: str) -> None:
        """Show it after the scene's name and count."""
        if self._framing is not None:
            self._caption.content = status = f"{self._count:,} Gaussians{remark}"
            self._call("showSplatStatus", status)

    def follow(self, snapshot: Callable[[], Splats], remark: str) -> None:
        """Update a connected browser, at most once a second and using at most a tenth of the run's time."""
        start = time.monotonic()
        if self._server.get_clients() and start >= self._next_update:
            self.show(snapshot(), remark)
            self._next_update = start + max(1.0, 10 * (time.monotonic() - start))

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        with suppress(KeyboardInterrupt):
            self._server.sleep_forever()

    def as_html(self) -> str:
        """viser's client with the scene inside it."""
        return self._server.scene.as_html(dark_mode=True)

    def _show_rows(self, rows: ndarray | slice, remark: str) -> None:
        tables = [table[rows] for table in self._tables]
        if len(tables[0]):
            self._server.scene.add_gaussian_splats("/splats", *tables)
        else:
            self._server.scene.remove_by_name("/splats")
        self.remark(remark)

    def _call(self, function: str, *arguments: str | float) -> None:
        """Run JavaScript in every browser, also in later ones. viser has no public method for this."""
        from viser._messages import RunJavascriptMessage

        source = f"({function})(...{json.dumps(arguments)})"
        self._server._websock_server.queue_message(RunJavascriptMessage(source))


def read_script(name: str) -> str:
    return files(__package__).joinpath("client", name).read_text(encoding="utf-8")


@contextmanager
def serve(address: Address) -> Iterator[Viewer]:
    """Run a viewer for the length of the block."""
    try:
        import viser
    except ImportError as error:
        raise InputError(
            "The viewer and the web page need viser, which the `viewer` extra holds: pip install viser"
        ) from error
    if not hasattr(viser.ViserServer, "initial_camera"):
        raise InputError("The viewer needs a newer viser: pip install 'viser>=1.1'")
    _check_address(address)
    with redirect_stdout(io.StringIO()):  # viser prints a banner, whatever `verbose` says.
        server = viser.ViserServer(address.host, address.port, label="splat-densify", verbose=False)
    try:
        yield Viewer(server)
    finally:
        if server.get_clients():  # Let the last scene and remark arrive.
            server.flush()
            with suppress(KeyboardInterrupt):
                time.sleep(_SECONDS_TO_DELIVER)
        with redirect_stdout(io.StringIO()):
            server.stop()


def _check_address(address: Address) -> None:
    """viser takes every failure to listen for a busy port, so a bad address has to be caught before."""
    if not 0 <= address.port <= 65535:
        raise InputError(f"--port is {address.port}, but it must be from 0 to 65,535.")
    if not address.host:
        raise InputError("--host is empty. Give 127.0.0.1 for this machine only, or 0.0.0.0 for everyone.")
    try:
        with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET) as trial:
            trial.bind((address.host, 0))
    except (OSError, TypeError) as error:
        raise InputError(
            f"Cannot listen on --host {address.host} ({error}). Give an address of this machine."
        ) from error

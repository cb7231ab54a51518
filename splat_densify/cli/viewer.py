"""Showing Gaussians with viser. The browser draws them, so orbiting costs training nothing."""

from __future__ import annotations

import io
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from splat_densify.color import SH_C0
from splat_densify.errors import InputError

if TYPE_CHECKING:
    from numpy import ndarray
    from viser import ViserServer

    from splat_densify.cli.framing import Framing
    from splat_densify.data.dataset import Camera
    from splat_densify.data.splats import Splats

# viser holds covariances as float16. With the first view this far from its target, they fit in any scene.
_DISTANCE = 10.0
_LARGEST_SCALE = 250.0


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
        self._next_update = 0.0
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        server.scene.configure_environment_map(None)  # Unused, and viser dims the page until it has loaded.
        self._caption = server.gui.add_markdown("Waiting for Gaussians.")

    @property
    def url(self) -> str:
        host = self._server.get_host()
        host = "127.0.0.1" if host == "0.0.0.0" else f"[{host}]" if ":" in host else host
        return f"http://{host}:{self._server.get_port()}"

    def start(self, splats: Splats, cameras: Sequence[Camera]) -> None:
        """Stand the scene upright and show it, from the first of `cameras` if there are any."""
        import numpy as np

        from splat_densify.cli.framing import frame

        self._framing = framing = frame(splats, cameras)
        camera = self._server.initial_camera
        camera.position = framing.upright() @ (framing.eye - framing.target) * (_DISTANCE / framing.distance)
        camera.look_at = (0.0, 0.0, 0.0)
        camera.fov = framing.field_of_view
        camera.near, camera.far = _DISTANCE / 100, _DISTANCE * 1000
        self._server.scene.set_background_image(np.zeros((1, 1, 3), np.uint8), format="png")
        self.show(splats)

    def show(self, splats: Splats, remark: str = "") -> None:
        """Replace the Gaussians, and leave each visitor's view as it is."""
        assert self._framing is not None, "start() comes first"
        self._server.scene.add_gaussian_splats("/splats", *for_viser(splats, self._framing))
        self._caption.content = f"**{len(splats):,}** Gaussians{remark}"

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


@contextmanager
def serve(address: Address) -> Iterator[Viewer]:
    """Run a viewer for the length of the block."""
    try:
        import viser
    except ImportError as error:
        raise InputError(
            "The viewer needs viser, which the `viewer` extra holds: pip install viser"
        ) from error
    if not hasattr(viser.ViserServer, "initial_camera"):
        raise InputError("The viewer needs a newer viser: pip install 'viser>=1.1'")
    _check_address(address)
    with redirect_stdout(io.StringIO()):  # viser prints a banner, whatever `verbose` says.
        server = viser.ViserServer(address.host, address.port, label="splat-densify", verbose=False)
    try:
        yield Viewer(server)
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()


def for_viser(splats: Splats, framing: Framing) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Centres, covariances, colours and opacities of the drawable rows, in the viewer's frame."""
    import numpy as np
    from scipy.spatial.transform import Rotation
    from scipy.special import expit

    keep = splats.drawable()
    upright, zoom = framing.upright(), _DISTANCE / framing.distance
    scales = np.exp(np.minimum(splats.log_scales[keep] + np.log(zoom), np.log(_LARGEST_SCALE)))
    axes = upright @ Rotation.from_quat(splats.quats[keep][:, [1, 2, 3, 0]]).as_matrix() * scales[:, None, :]
    return (
        (splats.means[keep] - framing.target) @ upright.T * zoom,
        axes @ axes.transpose(0, 2, 1),
        np.clip(0.5 + SH_C0 * splats.sh0[keep, 0], 0, 1),
        expit(splats.opacity_logits[keep, None]),
    )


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

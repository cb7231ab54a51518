"""A scene as one web page that opens offline: viser's client, with the Gaussians inside it."""

import html
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from splat_densify.cli.console import escape_controls
from splat_densify.cli.viewer import Address, serve
from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.data.splats.losses import Losses


def encode_page(
    file: BinaryIO, splats: Splats, rows: np.ndarray, *, cameras: Sequence[Camera], name: str
) -> Losses:
    losses = Losses()
    if splats.shN.any():
        losses.remarks.append("The page shows each Gaussian in one colour, so reflections do not move.")
    if splats.antialiased:
        losses.remarks.append("The page has no anti-aliased mode, so fine detail will differ.")
    if not (cameras or splats.levelled):
        losses.remarks.append(
            "Without cameras, the page starts from outside and may be tilted. Give --dataset."
        )
    with serve(Address(port=0)) as viewer:  # viser builds a scene only in a server.
        viewer.start(splats if len(rows) == len(splats) else splats.select(rows), cameras, name)
        page = viewer.as_html()
    title = (
        f"<title>{html.escape(escape_controls(name))}</title>"  # for previews of links, which run no script
    )
    file.write(page.replace("<title>Viser</title>", title, 1).encode())
    return losses

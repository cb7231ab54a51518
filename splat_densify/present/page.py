"""A scene as one web page that opens offline: viser's client, with the Gaussians inside it."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.data.splats.losses import Losses
from splat_densify.present.report.markup import Markup, tag
from splat_densify.present.viewer import Address, read_script, serve


def encode_page(
    file: BinaryIO, splats: Splats, rows: np.ndarray, *, cameras: Sequence[Camera], name: str
) -> Losses:
    losses = Losses()
    if splats.shN.any():
        losses.remarks.append("The page shows each Gaussian in one colour, so reflections do not move.")
    if splats.antialiased:
        losses.remarks.append("The page has no anti-aliased mode, so fine detail will differ.")
    if not (cameras or splats.levelled or splats.viewpoint):
        losses.remarks.append(
            "Without cameras, the page starts from outside and may be tilted. Give --dataset."
        )
    with serve(Address(port=0)) as viewer:  # viser builds a scene only in a server.
        viewer.start(splats if len(rows) == len(splats) else splats.select(rows), cameras, name)
        page = viewer.as_html()
    # Previews of a link run no script, so they need the name in the markup.
    page = page.replace("<title>Viser</title>", tag("title", name), 1)
    file.write(
        page.replace("</head>", tag("script", Markup(read_script("offline.js"))) + "</head>", 1).encode()
    )
    return losses

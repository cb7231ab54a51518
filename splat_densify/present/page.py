"""A scene as one web page that opens offline: viser's client, with the Gaussians inside it."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.data.splats.losses import Losses
from splat_densify.present.camera_path import orbit
from splat_densify.present.closeup import close_up
from splat_densify.present.framing import USUAL_UP, frame
from splat_densify.present.privacy import without_user
from splat_densify.present.report.markup import Markup, picture, tag
from splat_densify.present.viewer import Address, read_script, serve

_STILL_SIZE = 480


def encode_page(
    file: BinaryIO, splats: Splats, rows: np.ndarray, *, cameras: Sequence[Camera], name: str
) -> Losses:
    losses, name = Losses(), without_user(name)
    if splats.shN.any():
        losses.remarks.append("The page shows each Gaussian in one colour, so reflections do not move.")
    if splats.antialiased:
        losses.remarks.append("The page has no anti-aliased mode, so fine detail will differ.")
    if not (cameras or splats.levelled) and splats.viewpoint[7:] in ((), tuple(USUAL_UP)):
        losses.remarks.append(
            "Without cameras, the page starts from outside and may be tilted. Give --dataset."
        )
    shown = splats if len(rows) == len(splats) else splats.select(rows)
    with serve(Address(port=0)) as viewer:  # viser builds a scene only in a server.
        viewer.start(shown, cameras, name)
        page = viewer.as_html()
    head = tag("style", Markup(read_script("page.css"))) + tag("script", Markup(read_script("offline.js")))
    body = _still(shown, cameras, name) + tag("script", Markup(read_script("still.js")))
    start, end = page.rindex("<noscript>"), page.rindex("</noscript>") + len("</noscript>")
    page = (page[:start] + body + page[end:]).replace("</head>", head + "</head>", 1)
    # Previews of a link run no script, so they need the name in the markup.
    file.write(page.replace("<title>Viser</title>", tag("title", name), 1).encode())
    return losses


def _still(splats: Splats, cameras: Sequence[Camera], name: str) -> Markup:
    """The first view, for the previews of mail programs and phones, which run no script."""
    import torch

    from splat_densify.present.filming import Film, Shot

    framing = close_up(splats, frame(splats, cameras))
    aspect = min(max(framing.aspect, 0.5), 2)
    width, height = (round(_STILL_SIZE * min(share, 1)) for share in (aspect, 1 / aspect))
    shot = Shot(framing, orbit(framing, 1).cameras(framing, splats.offset, width, height))
    (pixels,) = Film(splats.with_sh_degree(min(splats.sh_degree, 3)), shot, torch.device("cpu")).colors()
    advice = (
        " is a 3D scene, and this is a still picture of it. To move around in it, save the file and open it "
        "in a web browser, with JavaScript and WebGL 2 turned on."
    )
    return tag("div", picture(pixels, name, quality=75), tag("p", tag("b", name), advice), id="still")

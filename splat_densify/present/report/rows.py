"""Rows of pictures under column heads. On a phone they fold into pairs, and each picture has its title."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from splat_densify.present.report.maps import Scale
from splat_densify.present.report.markup import Markup, picture, tag

_LONGEST_SIDE = 1000


def heads(columns: Mapping[str, Scale | None]) -> Markup:
    cells = (
        tag("div", name, _key(scale)) if scale else tag("div", name, class_="plain")
        for name, scale in columns.items()
    )
    return tag("div", *cells, class_="row heads")


def row(name: str, pictures: Mapping[str, np.ndarray], *remarks: str, label: str = "") -> Markup:
    cells = (
        tag("div", picture(_shrink(pixels), f"{kind}: {name}"), tag("small", kind))
        for kind, pixels in pictures.items()
    )
    badge = tag("mark", label, class_=label.lower()) if label else ""
    caption = tag("figcaption", badge, tag("b", name), *(tag("span", remark) for remark in remarks))
    return tag("figure", caption, tag("div", *cells, class_="row"))


def _key(scale: Scale) -> Markup:
    low, high = (f"{end:.0f}" if end >= 10 else f"{end:.2g}" for end in (scale.low, scale.high))
    return tag("span", tag("span", low), tag("i", style=scale.css()), tag("span", high), class_="key")


def _shrink(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return np.asarray(image)

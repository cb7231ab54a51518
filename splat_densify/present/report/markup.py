"""HTML in which a string is always text: only what `tag` has built passes unescaped."""

import base64
import html
import io

import numpy as np
from PIL import Image

from splat_densify.present.text import escape_controls


class Markup(str):
    """Finished HTML."""


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """An element. Spell an attribute that is a Python keyword with an underscore after it: `class_`."""
    opening = name + "".join(f' {key.rstrip("_")}="{_escape(value)}"' for key, value in attributes.items())
    if name in ("img", "meta", "link"):
        return Markup(f"<{opening}>")
    content = "".join(child if isinstance(child, Markup) else _escape(child) for child in children)
    return Markup(f"<{opening}>{content}</{name}>")


def picture(pixels: np.ndarray, description: str, *, lossless: bool = False, quality: int = 93) -> Markup:
    """An `img` that holds uint8 [H, W, 3] pixels as a data URI."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    if lossless:
        image.save(file, "png")
    else:
        image.save(file, "jpeg", quality=quality, subsampling=0)
    source = f"data:image/{'png' if lossless else 'jpeg'};base64,{base64.b64encode(file.getvalue()).decode()}"
    return tag("img", src=source, alt=description)


def card(title: str, remark: str, *content: Markup) -> Markup:
    return tag("figure", tag("figcaption", tag("b", title), remark), *content, class_="card")


def _escape(text: str) -> str:
    return html.escape(escape_controls(text))

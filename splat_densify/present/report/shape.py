"""The report's section on shape: the rendered depth, and the sides that were photographed."""

from collections.abc import Iterator

import numpy as np

from splat_densify.present.report import charts
from splat_densify.present.report.advice import Run
from splat_densify.present.report.maps import Scale
from splat_densify.present.report.markup import Markup, card, picture, tag
from splat_densify.present.report.rows import heads, row
from splat_densify.present.report.sides import Sides

_ERRORS = Scale("inferno", 0, 20)  # per cent
_UPWARDS = 15  # degrees


def section(run: Run) -> Iterator[Markup]:
    yield tag("h2", "Shape")
    yield from _depths(run)
    sides = Sides.of(run.started.dataset.cameras)
    chart = picture(charts.sides_chart(sides), "Chart: Sides", lossless=True)
    remark = "from above; a ring is a photo, nearer to the middle the more it looks down"
    advice = card("Where to shoot more", f"{run.public(sides.front)} is the front", *_advice(sides))
    yield tag("div", card("Sides", remark, chart), advice, class_="cards")


def _advice(sides: Sides) -> Iterator[Markup]:
    if gaps := sides.gaps():
        yield tag(
            "p", "No photo looks from the orange parts, so views from there may show holes and floaters:"
        )
        yield tag("ul", *(tag("li", gap) for gap in gaps))
        yield tag(
            "p",
            "If you want such views, walk there from the photos that you have, and take one about every 15 "
            "degrees. Then prepare the old and the new photos together.",
        )
    else:
        yield tag("p", "There are photos from every side, both at eye level and from higher up.")
    if sides.elevations.min() > -_UPWARDS:
        yield tag("p", "No photo looks upwards. Add some if you want a ceiling or the undersides of things.")
    yield tag(
        "p", "This goes by the cameras' directions. In a room or a street, each part needs its own sides."
    )


def _depths(run: Run) -> Iterator[Markup]:
    shown = [(preview, preview.depth) for preview in run.finished.previews if preview.depth is not None]
    if not shown:
        return
    measured = [preview.measured for preview, _ in shown if preview.measured is not None]
    scale = Scale.spanning("turbo_r", measured or [depth for _, depth in shown])
    yield tag(
        "p",
        "The depth at which the model becomes opaque, in the dataset's unit. It should be smooth on each "
        "surface. Specks and blotches are floaters, which show once you leave the cameras' path.",
    )
    further = {"Measured": scale, "Error in %": _ERRORS} if measured else {}
    yield heads({"Render": None, "Depth": scale, **further})
    for preview, depth in shown:
        pictures = {"Render": preview.render, "Depth": scale.paint(depth)}
        if measured:
            truth = np.full_like(depth, np.nan) if preview.measured is None else preview.measured
            errors = 100 * abs(np.nan_to_num(depth) / truth - 1)
            pictures |= {"Measured": scale.paint(truth), "Error in %": _ERRORS.paint(errors)}
        yield row(run.public(preview.name), pictures)

"""The report's plots. They use matplotlib's objects, not pyplot, so no window system and no global state.

Curves are SVG with real text, which the style sheet keeps readable at any width.
"""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from splat_densify.present.report import palette
from splat_densify.present.report.markup import Markup, tag
from splat_densify.present.report.sides import HEIGHTS, SIDES, Sides
from splat_densify.train.events import Progress

_FONT_SIZE = 14  # the largest that the style sheet gives, so that the margins leave room for it


def psnr_chart(history: Sequence[Progress]) -> Markup:
    axes = _axes(history[-1].step)
    measured = [line for line in history if line.psnr is not None]
    _curve(axes, {line.step: line.psnr for line in measured if line.psnr is not None}, palette.BLUE)
    return _svg(axes, "PSNR")


def loss_chart(history: Sequence[Progress]) -> Markup:
    axes = _axes(history[-1].step)
    _curve(axes, {line.step: line.loss for line in history}, palette.BLUE)
    axes.set_ylim(bottom=0)
    return _svg(axes, "Loss")


def count_chart(history: Sequence[Progress], budget: int | None) -> Markup:
    axes = _axes(history[-1].step)
    counts = {line.step: line.gaussians for line in history}
    _curve(axes, counts, palette.BLUE)
    axes.fill_between(list(counts), list(counts.values()), color=palette.BLUE, alpha=0.1, linewidth=0)
    if budget is not None:
        axes.axhline(budget, color=palette.ORANGE, linestyle=(0, (4, 4)), linewidth=1)
        axes.annotate(
            "budget", (0, budget), (2, 4), textcoords="offset points", color=palette.ORANGE, size=_FONT_SIZE
        )
    axes.set_ylim(0, 1.2 * max(budget or 1, *counts.values()))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return _svg(axes, "Gaussians")


def rates_chart(history: Sequence[Progress]) -> tuple[Markup, Markup]:
    """The chart, and its legend in the order in which the curves end. A name has one colour in every run."""
    axes, last, entries = _axes(history[-1].step), history[-1].rates, []
    for name in sorted(last, key=lambda name: -last[name]):
        if rates := {line.step: line.rates[name] for line in history if line.rates.get(name, 0) > 0}:
            color = palette.rate_color(name)
            _curve(axes, rates, color, gid=f"rate-{name}")
            entries.append(tag("li", tag("i", style=f"background: {color}"), name))
    if entries:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(numticks=6))
        axes.yaxis.set_major_formatter(
            lambda rate, _: f"{rate:.0e}".replace("e-0", "e-") if rate < 1e-3 else f"{rate:g}"
        )
        axes.yaxis.set_minor_formatter(NullFormatter())
    return _svg(axes, "Learning rates"), tag("ul", *entries, class_="legend")


def plan_chart(gaussians: np.ndarray, cameras: np.ndarray, marked: np.ndarray, color: str) -> np.ndarray:
    """The scene from above: [N, 2] positions of all Gaussians, the cameras, and those to point out."""
    axes = _blank(6.4, 4.2)
    low, high = np.quantile(np.concatenate([gaussians, cameras]), (0.04, 0.96), axis=0)
    axes.plot(
        *gaussians[:: max(1, len(gaussians) // 30_000)].T,
        ".",
        color=palette.MUTED,
        markersize=1.2,
        alpha=0.3,
        mew=0,
    )
    axes.plot(*marked.T, ".", color=color, markersize=2.2, alpha=0.6, mew=0)
    axes.plot(*cameras.T, "o", color=palette.TEXT, markersize=3.5, fillstyle="none", mew=0.7)
    low, high = np.minimum(low, cameras.min(axis=0)), np.maximum(high, cameras.max(axis=0))
    shape = np.array(axes.figure.bbox.size)
    reach = 0.55 * shape * (max((high - low) / shape) or 1)
    left, bottom = (low + high) / 2 - reach
    axes.set(xlim=(left, left + 2 * reach[0]), ylim=(bottom, bottom + 2 * reach[1]), aspect="equal")
    axes.set_axis_off()
    return _pixels(axes)


def sides_chart(sides: Sides) -> np.ndarray:
    """The dome over the scene from above, with the front at the bottom."""
    axes = Figure((5, 3.2), dpi=190, facecolor=palette.PANEL, layout="constrained").add_subplot(polar=True)
    turns, width = np.linspace(0, 2 * np.pi, len(SIDES), endpoint=False, retstep=True)
    for elevation in HEIGHTS.values():
        colors = np.where(sides.missing(elevation), palette.ORANGE, palette.LINE)
        axes.bar(turns, 35, width, 72.5 - elevation, color=colors, edgecolor=palette.PANEL, alpha=0.8)
    radii = 90 - sides.elevations.clip(min=-20)
    axes.plot(sides.azimuths, radii, "o", color=palette.TEXT, markersize=3, fillstyle="none", mew=0.6)
    axes.set(facecolor=palette.PANEL, theta_zero_location="S", ylim=(0, 114), yticks=[], frame_on=False)
    axes.set_xticks(turns[::2], SIDES[::2], color=palette.MUTED, size=8)
    axes.grid(False)
    return _pixels(axes)


def _blank(width: float, height: float) -> Axes:
    figure = Figure((width, height), dpi=170, facecolor=palette.PANEL, layout="constrained")
    return figure.add_subplot(facecolor=palette.PANEL)


def _axes(steps: int) -> Axes:
    axes = _blank(5, 2.5)
    axes.spines[:].set_visible(False)
    axes.grid(axis="y", color=palette.LINE)
    axes.tick_params(which="both", colors=palette.MUTED, length=0, labelsize=_FONT_SIZE, pad=6)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set_xlim(0, 1.01 * steps)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return axes


def _curve(axes: Axes, values: Mapping[int, float], color: str, gid: str | None = None) -> None:
    marker = "o" if len(values) <= 25 else ""
    axes.plot(
        list(values),
        list(values.values()),
        color=color,
        gid=gid,
        linewidth=1.3,
        marker=marker,
        markersize=3,
    )


def _svg(axes: Axes, title: str) -> Markup:
    assert isinstance(axes.figure, Figure)
    file = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": title}):
        axes.figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    drawing = Markup("<svg" + file.getvalue().partition("<svg")[2])
    return tag("div", drawing, class_="chart", role="img", **{"aria-label": f"Chart: {title}"})


def _pixels(axes: Axes) -> np.ndarray:
    assert isinstance(axes.figure, Figure)
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]

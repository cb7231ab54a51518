"""The sections of the report, from top to bottom."""

import json
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from splat_densify.data.dataset import Dataset
from splat_densify.files import atomic_write
from splat_densify.present.framing import frame
from splat_densify.present.report import charts, palette, scores, shape
from splat_densify.present.report.advice import Run
from splat_densify.present.report.maps import Scale, mark
from splat_densify.present.report.markup import Markup, card, picture, tag
from splat_densify.present.report.rows import heads, row
from splat_densify.train.events import Finished, Started

_STYLE_COLORS = ("PANEL", "LINE", "TEXT", "MUTED", "BLUE", "ORANGE")


def write_report(
    started: Started, finished: Finished, cap: int | None, given: Mapping[str, Any] | None = None
) -> Path:
    """Write report.html beside the run's other files. `Run` explains the arguments."""
    config = json.loads((finished.out / "config.json").read_text(encoding="utf-8"))
    run = Run(started, finished, cap, config, given or {})
    body = tag(
        "body",
        scores.header(run),
        *scores.what_to_try(run),
        *scores.photos(run),
        *shape.section(run),
        *_curves(finished, cap),
        *_densification(run),
        *_record(run),
    )
    path = finished.out / "report.html"
    with atomic_write(path) as file:
        file.write(f"<!DOCTYPE html>\n{tag('html', _head(run.name), body, lang='en')}\n".encode())
    return path


def _head(title: str) -> Markup:
    colors = "; ".join(f"--{name.lower()}: {getattr(palette, name)}" for name in _STYLE_COLORS)
    style = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    return tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · splat-densify"),
        tag("link", rel="icon", href="data:,"),
        tag("style", Markup(f":root {{ {colors} }}\n{style}")),
    )


def _curves(finished: Finished, cap: int | None) -> Iterator[Markup]:
    if not (history := finished.history):
        return
    cards = [
        card("Loss", "on the training photos", charts.loss_chart(history)),
        card("Gaussians", "in the model", charts.count_chart(history, cap)),
        card("Learning rates", "by parameter", *charts.rates_chart(history)),
    ]
    if any(line.psnr is not None for line in history):
        cards.insert(0, card("PSNR", "in dB, on a few of the test photos", charts.psnr_chart(history)))
    yield tag("h2", "Training")
    yield tag("p", "By step. A step is one rendered training view.")
    yield tag("div", *cards, class_="cards")


def _densification(run: Run) -> Iterator[Markup]:
    sections = [*_score_maps(run), *_plans(run.started.dataset, run.finished)]
    if sections:
        yield tag("h2", "Where the Gaussians went")
        yield tag(
            "p",
            "A high score lowers a Gaussian's threshold, the gradient at which it grows; both maps show "
            "the last round. The dots are a sample, from all rounds, of where Gaussians were added and where "
            "the least useful were recycled.",
        )
        yield from sections


def _score_maps(run: Run) -> Iterator[Markup]:
    dataset, finished = run.started.dataset, run.finished
    mapped = [
        (p, p.score, p.threshold)
        for p in finished.previews
        if p.score is not None and p.threshold is not None
    ]
    if not mapped:
        return
    score_scale = Scale.spanning("viridis", [score for _, score, _ in mapped])
    thresholds = Scale.spanning("magma_r", [threshold for _, _, threshold in mapped])
    added, recycled = (
        positions + finished.splats.offset for positions in (finished.added, finished.recycled)
    )
    yield heads({"Score": score_scale, "Threshold": thresholds, "Added": None, "Recycled": None})
    for preview, score, threshold in mapped:
        camera = dataset.cameras[preview.camera]
        pictures = {
            "Score": score_scale.paint(score),
            "Threshold": thresholds.paint(threshold),
            "Added": mark(preview.render, camera, added, palette.BLUE),
            "Recycled": mark(preview.render, camera, recycled, palette.ORANGE),
        }
        yield row(run.public(preview.name), pictures)


def _plans(dataset: Dataset, finished: Finished) -> Iterator[Markup]:
    if not len(finished.added) and not len(finished.recycled):
        return
    splats = finished.splats
    ground = frame(splats, dataset.cameras).upright()[:2].T
    gaussians = splats.means @ ground
    cameras = np.array([camera.center - splats.offset for camera in dataset.cameras]) @ ground
    kinds = (("Added", finished.added, palette.BLUE), ("Recycled", finished.recycled, palette.ORANGE))
    cards = (
        card(
            name,
            "from above; rings are cameras",
            picture(
                charts.plan_chart(gaussians, cameras, where @ ground, color), f"Chart: {name}", lossless=True
            ),
        )
        for name, where, color in kinds
    )
    yield tag("div", *cards, class_="cards")


def _record(run: Run) -> Iterator[Markup]:
    yield tag("h2", "The run")
    yield tag("ul", *(tag("li", run.public(note)) for note in run.started.notes))
    for name, table in (
        ("config.json", run.config),
        ("metrics.json", {**run.finished.metrics, "photos": ()}),
    ):
        rows = (tag("div", tag("dt", key), tag("dd", run.public(value))) for key, value in _flatten(table))
        yield tag("details", tag("summary", name), tag("dl", *rows))


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif not isinstance(value, list | tuple):
            yield prefix + key, f"{value:.6g}" if isinstance(value, float) else str(value)

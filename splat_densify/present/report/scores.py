"""The report's first half: how good the run is, what to try, and which photos are worst."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from splat_densify import __version__
from splat_densify.data.wording import counted
from splat_densify.present.privacy import without_user
from splat_densify.present.report.advice import ELSEWHERE, NOTABLE_CORRECTION_DB, Run, advise
from splat_densify.present.report.maps import Scale, error_map
from splat_densify.present.report.markup import Markup, tag
from splat_densify.present.report.rows import heads, row
from splat_densify.present.text import duration, file_size
from splat_densify.train.config.background import background_name


def header(run: Run) -> Markup:
    started, metrics = run.started, run.finished.metrics
    dataset, root = started.dataset, started.dataset.root.resolve()
    source = f"{root.parent.name}/{root.name}" if root.name in ("dataset", "data", "colmap") else root.name
    largest = max(dataset.cameras, key=lambda camera: camera.width * camera.height)
    background = background_name(run.finished.splats.background)
    limit = f"budget {run.cap:,}" if run.cap else f"peak {metrics['peak_gaussians']:,}"
    tiles = [
        *_score_tiles(run),
        ("Gaussians", f"{metrics['gaussians']:,}", limit),
        ("Training", duration(metrics["train_seconds"]), f"{metrics['steps']:,} steps on {started.device}"),
        ("splats.ply", file_size(metrics["ply_bytes"]), "uncompressed"),
    ]
    return tag(
        "header",
        tag("p", f"splat-densify {__version__}", class_="brand"),
        tag("h1", run.name),
        tag(
            "p",
            f"Trained with --strategy {started.settings.strategy} on {len(dataset.train):,} of the "
            f"{counted(len(dataset.cameras), 'photo')} of {without_user(source)}, at up to "
            f"{largest.width} by {largest.height} pixels, in front of {background}.",
        ),
        tag(
            "dl",
            *(
                tag("div", tag("dt", name), tag("dd", value, tag("small", note)))
                for name, value, note in tiles
            ),
            class_="tiles",
        ),
        tag(
            "p",
            f"PSNR and SSIM compare renders with the {_kind(run)} photos, and higher is better. {_seen(run)} "
            "PSNR measures each pixel's error: 20 dB is blurry, 30 dB is close, and 3 dB more halves the "
            "squared error. SSIM measures edges and texture, and is 1 for equal pictures.",
        )
        if metrics["psnr"] is not None
        else "",
    )


def what_to_try(run: Run) -> Iterator[Markup]:
    advice = advise(run)
    gaps = f" Fill in {ELSEWHERE} first." * any(ELSEWHERE in item.command for item in advice)
    yield tag("h2", "What to try")
    yield tag("p", f"Run these commands in the run's folder, where this report was written.{gaps}")
    items = (
        tag(
            "li",
            tag("b", item.title),
            tag("p", item.reason),
            tag("code", *_unbroken(item.command)) if item.command else "",
        )
        for item in advice
    )
    yield tag("ul", *items, class_="advice")


def photos(run: Run) -> Iterator[Markup]:
    previews, scores = run.finished.previews, run.finished.metrics["photos"]
    if not previews:
        return
    errors = [error_map(preview) for preview in previews]
    scale = Scale.spanning("inferno", errors)
    scale = replace(scale, low=0, high=max(1, round(scale.high)))
    ranked = sorted(scores, key=lambda name: scores[name]["psnr"])
    if ranked:
        yield tag("h2", f"{_kind(run).capitalize()} photos")
        shown = f"{len(previews)} of {len(ranked):,}, the worst first. {_seen(run)}"
    else:
        yield tag("h2", "Training photos")
        total = len(run.started.dataset.train)
        shown = (
            f"{len(previews)} of {total:,}, evenly spaced. None was held out, so these flatter the result."
        )
    yield tag("p", f"{shown} The error is the absolute difference, in 8-bit levels.")
    yield heads({"Photo": None, "Render": None, "Error": scale})
    for preview, error in zip(previews, errors, strict=True):
        pictures = {"Photo": preview.photo, "Render": preview.render, "Error": scale.paint(error)}
        remarks = f"{preview.psnr:.2f} dB", f"SSIM {preview.ssim:.4f}"
        yield row(run.public(preview.name), pictures, *remarks, label=_place(preview.name, ranked))
    if ranked:
        yield _table(run, ranked, {"psnr": "PSNR", **_extra_scores(run), "ssim": "SSIM"})


def _kind(run: Run) -> str:
    return "held-out" if run.finished.metrics["held_out"] else "test"


def _seen(run: Run) -> str:
    known = run.finished.metrics["held_out"]
    return "Training never saw them." if known else "The model of --init may have been trained on them."


def _extra_scores(run: Run) -> dict[str, str]:
    """The keys and titles of the further PSNRs that tell something about this run."""
    metrics = run.finished.metrics
    extra = {"subject_psnr": "Subject"} if metrics.get("subject_psnr") is not None else {}
    corrected = metrics.get("psnr_corrected")
    if corrected is not None and (
        metrics.get("exposure") or corrected - metrics["psnr"] >= NOTABLE_CORRECTION_DB
    ):
        extra["psnr_corrected"] = "Corrected"
    return extra


def _score_tiles(run: Run) -> Iterator[tuple[str, str, str]]:
    metrics = run.finished.metrics
    if metrics["psnr"] is None:
        return
    mean = f"mean of {len(metrics['photos']):,} {'held out' if metrics['held_out'] else 'test photos'}"
    notes = {
        "subject_psnr": "within the importance masks",
        "psnr_corrected": "after matching each photo's colours",
    }
    yield "PSNR", f"{metrics['psnr']:.2f} dB", mean
    for key, title in _extra_scores(run).items():
        yield f"{title} PSNR", f"{metrics[key]:.2f} dB", notes[key]
    yield "SSIM", f"{metrics['ssim']:.4f}", mean
    if "lpips" in metrics:
        yield "LPIPS", f"{metrics['lpips']:.4f}", "lower is better"
    if "depth_error" in metrics:
        yield "Depth error", f"{metrics['depth_error']:.1%}", f"{metrics['depth_within_5']:.0%} within 5%"


def _place(name: str, ranked: Sequence[str]) -> str:
    if name not in ranked:
        return ""
    places = {
        2: "Third worst",
        len(ranked) // 2: "Median",
        1: "Second worst",
        len(ranked) - 1: "Best",
        0: "Worst",
    }
    return places.get(ranked.index(name), "")


def _table(run: Run, ranked: Sequence[str], titles: Mapping[str, str]) -> Markup:
    def cell(name: str, key: str) -> Markup:
        value = run.finished.metrics["photos"][name].get(key)
        return tag("td", "" if value is None else f"{value:.{4 if key == 'ssim' else 2}f}")

    top = tag("tr", tag("th", "Photo"), *(tag("th", title) for title in titles.values()))
    lines = (tag("tr", tag("th", run.public(name)), *(cell(name, key) for key in titles)) for name in ranked)
    summary = tag("summary", f"All {counted(len(ranked), _kind(run) + ' photo')}, the worst first")
    return tag("details", summary, tag("table", tag("thead", top), tag("tbody", *lines)))


def _unbroken(command: str) -> Iterator[str]:
    """The command's words, so that a line can wrap between them and not after a flag's dashes."""
    for index, word in enumerate(command.split(" ")):
        yield " " * bool(index)
        yield tag("span", word) if word.startswith("--") else word

"""The pictures of the manual's walk-through, from the runs that it makes. Needs Chromium."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from benchmarking.quality.curve import LINES
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.data.splats import Splats
from splat_densify.data.splats.reading import read_splats
from splat_densify.train.evaluation import display
from splat_densify.train.evaluation.renders import as_bytes
from splat_densify.train.frame import frame_of
from splat_densify.train.model import from_splats
from splat_densify.train.views import load_view

STRATEGIES = ("gsplat-absgrad", "gsplat-mcmc", "score")
_LARGEST_ERROR = 40  # of 255: the top of the error maps' scale
_SAVING: dict[str, Any] = {"dpi": 100, "pil_kwargs": {"quality": 90}}


def main(runs: tyro.conf.Positional[Path], out: Path = Path("docs/pictures")) -> None:
    """Draw the walk-through's pictures.

    Args:
        runs: The walk-through's runs. Those with seed 0 are drawn.
        out: Receives the pictures.
    """
    dataset = load_dataset(json.loads((runs / "score-0/config.json").read_text())["dataset"])
    models = [read_splats(runs / f"{strategy}-0") for strategy in STRATEGIES]
    index = _typical_photo(runs, dataset)
    frame = frame_of(dataset)
    view = load_view(dataset, frame, index)
    renders = [as_bytes(display(from_splats(model, frame, torch.device("cpu")), view)) for model in models]
    out.mkdir(parents=True, exist_ok=True)
    _renders(view.rgb.numpy(), renders).savefig(out / "renders.webp", **_SAVING)
    _centres(dataset, index, models).savefig(out / "centres.webp", **_SAVING)
    _screenshot(runs / "score-0/report.html", out / "report.webp")
    print(f"Drew the held-out photo {dataset.cameras[index].name} into {out}.")


def _typical_photo(runs: Path, dataset: Dataset) -> int:
    """The held-out photo on which our lead over the better rival is the median, and so not the best."""
    *rivals, ours = (
        json.loads((runs / f"{name}-0/metrics.json").read_text())["photos"] for name in STRATEGIES
    )

    def lead(index: int) -> float:
        name = dataset.cameras[index].name
        return ours[name]["psnr"] - max(rival[name]["psnr"] for rival in rivals)

    return sorted(dataset.test, key=lead)[len(dataset.test) // 2]


def _grid(rows: int, titles: Sequence[str], height: float) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(13, height), layout="constrained")
    grid = figure.subplots(rows, len(titles), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, fontsize=13)
    return figure, grid


def _renders(photo: np.ndarray, renders: Sequence[np.ndarray]) -> Figure:
    """The whole view, its middle enlarged, and the error."""
    figure, grid = _grid(3, ["held-out photo", *(LINES[name][0] for name in STRATEGIES)], 7.7)
    height, width = photo.shape[:2]
    middle = np.s_[height // 3 : 2 * height // 3, width // 3 : 2 * width // 3]
    for column, image in zip(grid.T, [photo, *renders], strict=True):
        column[0].imshow(image)
        column[1].imshow(image[middle], interpolation="nearest")
        if image is not photo:
            error = np.abs(image.astype(float) - photo).mean(2)
            shown = column[2].imshow(error, cmap="magma", vmin=0, vmax=_LARGEST_ERROR)
    figure.colorbar(shown, cax=grid[2, 0].inset_axes((0.7, 0.05, 0.06, 0.9)), label="error, of 255")
    return figure


def _centres(dataset: Dataset, index: int, models: Sequence[Splats]) -> Figure:
    figure, grid = _grid(1, ["the dataset's points", *(LINES[name][0] for name in STRATEGIES)], 2.8)
    for axes, points in zip(grid[0], [dataset.points, *(m.means + m.offset for m in models)], strict=True):
        _dots(axes, dataset, index, points)
    return figure


def _dots(axes: Axes, dataset: Dataset, index: int, points: np.ndarray) -> None:
    camera = dataset.cameras[index]
    local = points @ camera.world_to_camera[:3, :3].T + camera.world_to_camera[:3, 3]
    x, y, z = camera.K @ local[local[:, 2] > 0].T
    axes.imshow(dataset.photo(index).rgb.mean(2), cmap="gray", vmin=0, vmax=700)
    axes.scatter(x / z - 0.5, y / z - 0.5, s=1.2, color="#ffd43b", linewidths=0)
    axes.set(xlim=(-0.5, camera.width - 0.5), ylim=(camera.height - 0.5, -0.5))


def _screenshot(page: Path, out: Path) -> None:
    """The report from its curves on. What comes before them holds the paths of the run."""
    html = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        page.write_text(html[: html.index("<header>")] + html[html.index("<h2>Training</h2>") :], "utf-8")
        flags = ["--headless", "--disable-gpu", "--hide-scrollbars", "--window-size=1100,1255"]
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += [f"--user-data-dir={folder}", f"--screenshot={folder}/page.png"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium does not start as root without it
        subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)
        Image.open(f"{folder}/page.png").save(out, quality=85)

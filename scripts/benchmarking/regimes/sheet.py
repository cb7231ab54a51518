"""Contact sheets: each contender from higher, lower and farther than any photo, where no score can look."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

from benchmarking.regimes.results import Results
from benchmarking.regimes.training import SPLATS
from splat_densify.data.dataset import Camera, Dataset, load_dataset
from splat_densify.data.run_cameras import posed
from splat_densify.data.splats import Splats
from splat_densify.data.splats.reading import read_splats
from splat_densify.data.upright import up_direction
from splat_densify.train.evaluation.scoring import display
from splat_densify.train.frame import frame_of
from splat_densify.train.model import from_splats
from splat_densify.train.views import blank_view

_SIZE = 240  # pixels


def write_sheets(results: Results, datasets: Mapping[str, Path], out: Path) -> None:
    """One picture for each scene of the regimes away and shape, with the runs of the first seed."""
    groups: dict[tuple[str, str], dict[str, Splats]] = defaultdict(dict)
    for run, _ in results:
        if run.case.regime in ("away", "shape") and run.seed == 0:
            groups[run.case.regime, run.case.dataset][run.contender] = read_splats(run.folder(out) / SPLATS)
    for (regime, name), models in groups.items():
        contact_sheet(models, load_dataset(datasets[name], max_size=_SIZE)).savefig(
            out / f"{regime}-{name}.png"
        )


def contact_sheet(models: Mapping[str, Splats], dataset: Dataset) -> Figure:
    """A row for each model. The views depend on the dataset alone, so any two sheets can be compared."""
    frame, cameras = frame_of(dataset), outside_cameras(dataset)
    figure = Figure(figsize=(3 * len(cameras), 2.4 * len(models)), layout="constrained")
    grid = figure.subplots(len(models), len(cameras), squeeze=False)
    for row, (name, splats) in zip(grid, models.items(), strict=True):
        gaussians = from_splats(splats, frame, torch.device("cpu"))
        for axes, camera in zip(row, cameras, strict=True):
            view = blank_view(camera, frame)
            axes.imshow(display(gaussians, replace(view, background=torch.tensor([splats.background]) / 255)))
            axes.set_title(f"{name}: {camera.name}", fontsize=9)
            axes.set_axis_off()
    return figure


def outside_cameras(dataset: Dataset) -> list[Camera]:
    """The steepest, the flattest and the outermost camera, each taken further that way."""
    cameras, frame = dataset.cameras, frame_of(dataset)
    forward = np.array([camera.world_to_camera[2, :3] for camera in cameras])
    rise = forward @ up_direction(cameras)
    behind = (frame.to_local(np.array([camera.center for camera in cameras])) * -forward).sum(1)

    def moved(name: str, index: np.intp, degrees: float, distance: float) -> Camera:
        """About the point that it looks at, one viewing distance ahead."""
        camera = cameras[index]
        axes = Rotation.from_euler("x", degrees, degrees=True).as_matrix() @ camera.world_to_camera[:3, :3]
        center = camera.center + frame.unit * (forward[index] - distance * axes[2])
        return replace(camera, name=name, world_to_camera=posed(axes, center))

    return [
        moved("25° higher", rise.argmin(), 25, 1),
        moved("15° lower", rise.argmax(), -15, 1),
        moved("farther", behind.argmax(), 0, 1.6),
    ]

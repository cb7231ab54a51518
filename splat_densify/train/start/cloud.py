"""The Gaussians that a run starts from."""

from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from scipy.spatial import KDTree

from splat_densify.color import SH_C0
from splat_densify.data.capture.geometry import FEWEST_POINTS
from splat_densify.data.dataset import Dataset
from splat_densify.data.depth import DepthMaps
from splat_densify.densify.rows.ordering import spatial_order
from splat_densify.method.start import start_shapes
from splat_densify.method.stereo import Seeds
from splat_densify.method.tuning import MethodTuning
from splat_densify.train.frame import Frame
from splat_densify.train.model import from_splats
from splat_densify.train.start.alignment import placed
from splat_densify.train.start.depth import with_depth_seeds
from splat_densify.train.start.init import read_init

_MOST_RANDOM_POINTS = 100_000
_FARTHEST = 1000  # viewing distances from the nearest camera; beyond it a point is a failed triangulation


class StartSettings(Protocol):
    """What the start depends on. A run's `Settings` has it, but its package imports this one."""

    @property
    def init(self) -> str | None: ...
    @property
    def seed(self) -> int: ...
    @property
    def sh_degree(self) -> int: ...
    @property
    def start_size(self) -> int: ...
    @property
    def tuning(self) -> MethodTuning: ...


def start_parameters(
    dataset: Dataset,
    frame: Frame,
    settings: StartSettings,
    seeds: Seeds | None = None,
    maps: DepthMaps | None = None,
) -> dict[str, torch.Tensor]:
    """Round Gaussians on the dataset's points, under gsplat's names, in local coordinates.

    A cloud is thinned to its share of the budget, so that there is room to grow. `seeds` join it, and so do
    points of the depth `maps`. With fewer than `FEWEST_POINTS` points in all, it is filled up with
    random ones inside the cameras' view. With `--init`, they are that file's Gaussians instead.
    """
    if settings.init is not None:
        splats = placed(read_init(Path(settings.init)), dataset).with_sh_degree(settings.sh_degree)
        return from_splats(splats, frame, torch.device("cpu"))
    rng = np.random.default_rng(settings.seed)
    tuning, wanted = settings.tuning, settings.start_size
    cameras = KDTree(frame.to_local(np.array([camera.center for camera in dataset.cameras])))

    points, colors = frame.to_local(dataset.points), dataset.colors
    if maps is not None and maps.files:
        seeds = with_depth_seeds(seeds, dataset, frame, maps, wanted, settings.seed)
    if seeds is not None:
        points, colors = np.vstack([points, seeds.points.numpy()]), np.vstack([colors, seeds.colors.numpy()])
    chosen = np.flatnonzero(cameras.query(points, distance_upper_bound=_FARTHEST)[0] < _FARTHEST)
    if len(chosen) > wanted:
        chosen = np.sort(rng.choice(chosen, wanted, replace=False))
    points, colors = points[chosen], colors[chosen] / 255
    if len(points) < min(FEWEST_POINTS, wanted):
        extra = _points_in_view(dataset, frame, min(wanted, _MOST_RANDOM_POINTS) - len(points), rng)
        points, colors = np.vstack([points, extra]), np.vstack([colors, np.full_like(extra, 0.5)])

    order = spatial_order(torch.from_numpy(points)).numpy()
    points, colors = points[order], colors[order]
    spacing, nearest = torch.from_numpy(_spacing(points)), torch.from_numpy(cameras.query(points)[0])
    shapes = start_shapes(tuning, spacing, nearest, 1.0)
    count = len(points)
    arrays = {
        "means": points,
        "scales": shapes["scales"].numpy()[:, None].repeat(3, 1),
        "quats": rng.normal(size=(count, 4)),
        "opacities": np.full(count, float(shapes["opacities"])),
        "sh0": (colors[:, None] - 0.5) / SH_C0,
        "shN": np.zeros((count, (settings.sh_degree + 1) ** 2 - 1, 3), np.float32),
    }
    arrays["quats"] /= np.linalg.norm(arrays["quats"], axis=1, keepdims=True)
    return {name: torch.from_numpy(np.ascontiguousarray(a, np.float32)) for name, a in arrays.items()}


def _spacing(points: np.ndarray) -> np.ndarray:
    """Root mean square distance to the three nearest neighbours; infinite where there are fewer."""
    distances, _ = KDTree(points).query(points, k=4)
    return np.sqrt(np.mean(distances[:, 1:] ** 2, axis=1))


def _points_in_view(dataset: Dataset, frame: Frame, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points behind random pixels of random training photos, from half to twice the viewing distance."""
    cameras = [dataset.cameras[i] for i in dataset.train]
    which = rng.integers(len(cameras), size=count)
    sizes = np.array([(camera.width, camera.height) for camera in cameras])
    pixels = np.column_stack([rng.random((count, 2)) * sizes[which], np.ones(count)])
    unproject = np.array([camera.world_to_camera[:3, :3].T @ np.linalg.inv(camera.K) for camera in cameras])
    origins = frame.to_local(np.array([camera.center for camera in cameras]))
    depths = 2.0 ** rng.uniform(-1, 1, (count, 1))
    return origins[which] + depths * np.einsum("nij,nj->ni", unproject[which], pixels)

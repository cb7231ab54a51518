"""How near `mesh` comes to the true surface, and what it costs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarking.runs import markdown
from splat_densify.data.capture.depth_maps import match_maps
from splat_densify.data.dataset import load_dataset
from splat_densify.data.run_cameras import read_cameras, write_cameras
from splat_densify.data.splats.export import export_splats
from splat_densify.data.splats.reading import read_splats
from splat_densify.errors import InputError
from splat_densify.present.meshing.surface import keys
from splat_densify.render.geometry import unproject

SAMPLES, MILLION, CAMERAS, WIDTH = 100_000, 1_000_000, 200, 1600
COLUMNS = ("run", "triangles", "CPU seconds", "peak GB")
SCORES = ("surface near a point", "points near the surface", "median distance")


def main(runs: list[Path], /, maps: Path | None = None, near: float = 0.05, million: bool = False) -> None:
    """Mesh each run with the command, into its mesh.ply, and print a Markdown table.

    Args:
        runs: Finished runs of one dataset.
        maps: The folder of true depth maps in that dataset. The points of all of them count.
        near: The distance within which a point and the surface agree, in the scene's unit.
        million: Split each run's Gaussians into a million, and look from 200 cameras of 1,600 pixels.
    """
    points, rows = None if maps is None else true_points(maps, near / 5), []
    for run in runs:
        with tempfile.TemporaryDirectory() as folder:
            mesh, seconds, gigabytes = meshed(enlarged(run, Path(folder)) if million else run)
        rows.append([run.name, f"{len(mesh.faces):,}", f"{seconds:.0f}", f"{gigabytes:.1f}"])
        if points is not None:
            right, covered, median = agreement(mesh, points, near)
            rows[-1] += [f"{right:.1%}", f"{covered:.1%}", f"{median:.4f}"]
    print(markdown(COLUMNS if maps is None else COLUMNS + SCORES, rows))


def meshed(run: Path) -> tuple[trimesh.Trimesh, float, float]:
    command = sys.executable, "-m", "splat_densify", "mesh", run, run / "mesh.ply", "--overwrite"
    _, status, usage = os.wait4(subprocess.Popen([*command, "--device=cpu"]).pid, 0)
    if status:
        raise InputError(f"Meshing {run} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return trimesh.load_mesh(run / "mesh.ply", process=False), usage.ru_utime + usage.ru_stime, peak / 1e9


def agreement(mesh: trimesh.Trimesh, points: np.ndarray, near: float) -> tuple[float, float, float]:
    """The shares of the area near a point and of the points near a vertex; the area's median distance."""
    samples = trimesh.sample.sample_surface(mesh, SAMPLES, seed=0)[0]
    distances = KDTree(points).query(samples, distance_upper_bound=4 * near)[0]
    gaps = KDTree(mesh.vertices).query(points[:: len(points) // SAMPLES + 1], distance_upper_bound=near)[0]
    return float((distances < near).mean()), float((gaps < near).mean()), float(np.median(distances))


def true_points(folder: Path, spacing: float) -> np.ndarray:
    """One in each cube of `spacing`, so that they count by area."""

    def thinned(points: np.ndarray) -> np.ndarray:
        return points[np.unique(keys(np.floor(points / spacing)), return_index=True)[1]]

    return thinned(np.vstack([thinned(points) for points in measured(folder)]))


def measured(folder: Path) -> Iterator[np.ndarray]:
    cameras = load_dataset(folder.absolute().parent).cameras
    maps = match_maps(folder, [camera.name for camera in cameras])
    for camera in cameras:
        if camera.name not in maps:
            raise InputError(f"{folder} has no depth map of {camera.name}.")
        depth = maps[camera.name].read()
        K = camera.K * [[depth.shape[1] / camera.width], [depth.shape[0] / camera.height], [1]]
        yield unproject(*map(torch.tensor, (depth, K, camera.world_to_camera))).numpy()[depth > 0]


def enlarged(run: Path, folder: Path) -> Path:
    """Each Gaussian becomes many that are drawn from it, and together have four times its area."""
    splats = read_splats(run)
    many = splats.select(np.arange(MILLION) % len(splats))
    steps = np.random.default_rng(0).normal(size=(MILLION, 3)) * np.exp(many.log_scales)
    means = many.means + Rotation.from_quat(np.roll(many.quats, -1, axis=1)).apply(steps)
    log_scales = many.log_scales + np.log(4 * len(splats) / MILLION) / 2
    export_splats(folder / "splats.ply", replace(many, means=means, log_scales=log_scales))
    cameras = read_cameras(run, splats.offset)
    zoom = WIDTH / cameras[0].width
    lens = np.array([[zoom], [zoom], [1]])
    large = [replace(c, K=c.K * lens, width=WIDTH, height=round(zoom * c.height)) for c in cameras]
    write_cameras(folder, (large * CAMERAS)[:CAMERAS], splats.offset)
    return folder

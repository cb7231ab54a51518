"""Prepare a ray-traced walk of panoramas, and train on the result and on the true poses alike."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarking.data import room
from benchmarking.data.prepare import prepared_once
from benchmarking.runs import Runner, markdown, mean
from splat_densify.data.capture.colmap import open_model
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import Model
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.errors import InputError

HEADER = "panoramas", "points", "CPU time", "largest position error", "true poses", "prepared"


def main(
    out: Path = Path("out/panoramas"),
    count: int = 24,
    width: int = 1024,
    steps: int = 1500,
    max_size: int = 128,
    budget: int = 20_000,
    seeds: int = 2,
    device: str = "cpu",
) -> None:
    """Print held-out PSNR. Whatever `out` already holds is not computed again.

    Args:
        count: Panoramas on the walk.
        width: Pixels across each.
        seeds: Runs on each model; 0 only prepares.
    """
    true, prepared = out / "true", out / "prepared"
    if not (true / "sparse").exists():
        shots = tuple(room.write_walk(true / "images", count, width))
        no_points = np.zeros((0, 3)), np.zeros((0, 3), np.uint8)
        write_model(true / "sparse/0", Model({1: Lens.panorama(width, width // 2)}, shots, *no_points))
    cost = prepared_once(true / "images", prepared)
    truth, ours = open_model(true).model, open_model(prepared).model
    if len(ours.shots) < len(truth.shots):
        raise InputError(f"Only {len(ours.shots)} of {len(truth.shots)} panoramas were registered.")
    write_model(true / "sparse/0", Model(truth.lenses, truth.shots, *_true_points(truth, prepared)))
    flags = {"steps": steps, "max_size": max_size, "budget": budget}
    with Runner({"true": true, "prepared": prepared}, out, device, jobs=1) as runner:
        runs = [[runner.run(key, flags | {"seed": seed}) for seed in range(seeds)] for key in runner.scenes]
    facts = str(len(ours.shots)), f"{len(ours.points):,}", f"{cost['cpu']:.0f} s"
    scores = (f"{mean(each, 'psnr'):.2f}" if each else "" for each in runs)
    print(markdown(HEADER, [[*facts, f"{1000 * _position_error(truth, ours):.1f} mm", *scores]]))


def _true_points(truth: Model, prepared: Path) -> tuple[np.ndarray, np.ndarray]:
    """As many points as were found, with their colours, but each exactly where its first feature lies."""
    found = load_pycolmap().Reconstruction(prepared / "sparse/0")
    poses = {shot.name: np.linalg.inv(shot.world_to_camera) for shot in truth.shots}
    eyes, rays = [], []
    for point in found.points3D.values():
        seen = point.track.elements[0]
        image = found.images[seen.image_id]
        eyes.append(poses[image.name][:3, 3])
        rays.append(
            poses[image.name][:3, :3] @ image.camera.cam_ray_from_img(image.point2D(seen.point2D_idx).xy)
        )
    colors = np.array([point.color for point in found.points3D.values()])
    return room.hits(np.array(eyes).T, np.array(rays).T)[0].T, colors


def _position_error(truth: Model, ours: Model) -> float:
    """The largest distance between true and found cameras, after the best turn, shift and scale."""
    true, found = (
        np.array(
            [np.linalg.inv(shot.world_to_camera)[:3, 3] for shot in sorted(model.shots, key=lambda s: s.name)]
        )
        for model in (truth, ours)
    )
    true, found = true - true.mean(0), found - found.mean(0)
    found = Rotation.align_vectors(true, found)[0].apply(found) * np.linalg.norm(true) / np.linalg.norm(found)
    return float(np.linalg.norm(found - true, axis=1).max())

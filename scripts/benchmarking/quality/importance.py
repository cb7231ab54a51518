"""What importance masks and `--focus` buy. The masks mark a ball around what the cameras look at most."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarking.runs import Flags, Metrics, Runner, each, markdown
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.errors import InputError

BUDGET = 5_000
RADIUS = 0.2  # of the ball, in image widths at its median distance


def _ball(dataset: Dataset) -> tuple[np.ndarray, float]:
    points, votes = dataset.points, np.zeros(len(dataset.points))
    for camera in dataset.cameras:
        x, y, z = camera.K @ camera.world_to_camera[:3, :3] @ (points - camera.center).T
        votes += (abs(x / camera.width - z / 2) < z / 5) & (abs(y / camera.height - z / 2) < z / 5)
    centre = np.median(points[votes >= np.quantile(votes, 0.95)], axis=0)
    widths = [np.linalg.norm(centre - c.center) * c.width / c.K[0, 0] for c in dataset.cameras]
    return centre, RADIUS * float(np.median(widths))


def _write_masks(scene: Path, folder: Path) -> float:
    """Returns the share of all pixels that show the subject. Mild lens distortion is ignored."""
    dataset = load_dataset(scene)
    (centre, radius), shares = _ball(dataset), []
    for camera in dataset.cameras:
        v, u = np.mgrid[: camera.height, : camera.width] + 0.5
        rays = np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(camera.K).T
        ahead = camera.world_to_camera[:3, :3] @ (centre - camera.center)
        along = rays @ ahead / np.linalg.norm(rays, axis=-1)
        mask = (along > 0) & (ahead @ ahead - along**2 < radius**2)
        path = folder / f"{camera.name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).save(path)
        shares.append(mask.mean())
    return float(np.mean(shares))


def table(runner: Runner, size: Flags) -> str:
    def row(scene: str) -> list[str]:
        masks = runner.out.resolve() / "masks" / scene
        share = _write_masks(runner.scenes[scene], masks)
        flags = size | {"budget": BUDGET, "importance": masks}
        plain, guided = each(lambda more: runner.run(scene, flags | more), [{"score": "peak"}, {}])
        return [scene, f"{share:.0%}", *_gains(plain, guided)]

    return markdown(
        ["scene", "subject's share of pixels", "PSNR on the subject", "whole image"], each(row, runner.scenes)
    )


def focus_table(runner: Runner, size: Flags) -> str:
    def row(scene: str) -> list[str]:
        flags = size | {"budget": BUDGET, "focus": "auto"}
        try:
            plain, guided = each(lambda more: runner.run(scene, flags | more), [{"alpha": 0}, {}])
        except InputError as error:  # such as cameras that aim at no one place
            return [scene, str(error), ""]
        return [scene, *_gains(plain, guided)]

    return markdown(["scene", "PSNR on the subject", "whole image"], each(row, runner.scenes))


def _gains(plain: Metrics, guided: Metrics) -> list[str]:
    return [
        f"{plain[k]:.2f} → {guided[k]:.2f} ({guided[k] - plain[k]:+.2f})" for k in ("subject_psnr", "psnr")
    ]

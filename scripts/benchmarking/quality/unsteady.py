"""What --exposure and --refine-poses recover. Training photos are disturbed, and held-out ones stay clean."""

from pathlib import Path
from statistics import stdev

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarking.runs import Flags, Runner, each, markdown, mean
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.data.posed import write_posed_model

GAIN, WHITE_BALANCE, DEGREES = 0.3, 0.1, 0.3
BUDGET = 8_000


def _with_gains(dataset: Dataset, folder: Path) -> Path:
    rng = np.random.default_rng(0)
    if not (folder / "sparse").exists():
        for index, camera in enumerate(dataset.cameras):
            gain = (1 + GAIN * rng.uniform(-1, 1)) * (1 + WHITE_BALANCE * rng.uniform(-1, 1, 3))
            source, path = (dataset.photo_folder / camera.name).resolve(), folder / "images" / camera.name
            path.parent.mkdir(parents=True, exist_ok=True)
            if index in dataset.test:
                path.write_bytes(source.read_bytes())
                continue
            with Image.open(source) as photo:
                pixels = (np.asarray(photo.convert("RGB")) * gain).round().clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(path, quality=98, subsampling=0)
        write_posed_model(folder / "sparse" / "0", dataset, {})
    return folder


def _with_turns(dataset: Dataset, folder: Path) -> Path:
    """A model in which each training camera is turned about a random axis through its centre."""
    rng, poses = np.random.default_rng(0), {}
    for index in dataset.train:
        axis, pose = rng.normal(size=3), dataset.cameras[index].world_to_camera.copy()
        pose[:3] = (
            Rotation.from_rotvec(axis * np.radians(DEGREES) / np.linalg.norm(axis)).as_matrix() @ pose[:3]
        )
        poses[index] = pose
    write_posed_model(folder, dataset, poses)
    return folder


def table(runner: Runner, scene: str, size: Flags, seeds: int) -> str:
    dataset, folder = load_dataset(runner.scenes[scene]), runner.out.resolve() / "disturbed" / scene
    gains, turns = (
        {"dataset": _with_gains(dataset, folder / "gains")},
        {"model": _with_turns(dataset, folder / "turns")},
    )
    cases: list[tuple[str, str, Flags]] = [
        ("as given", "", {}),
        ("unsteady exposure", "`--exposure off`", gains | {"exposure": "off"}),
        ("unsteady exposure", "", gains),
        ("as given", "`--refine-poses`", {"refine_poses": True}),
        ("turned cameras", "", turns),
        ("turned cameras", "`--refine-poses`", turns | {"refine_poses": True}),
    ]

    def row(case: tuple[str, str, Flags]) -> list[str]:
        runs = each(
            lambda seed: runner.run(scene, size | case[2] | {"budget": BUDGET, "seed": seed}), range(seeds)
        )
        spread = f" ± {stdev(run['psnr'] for run in runs):.2f}" if seeds > 1 else ""
        scores = f"{mean(runs, 'psnr'):.2f}{spread}", f"{mean(runs, 'psnr_corrected'):.2f}"
        return [*case[:2], *scores, f"{mean(runs, 'ssim'):.3f}"]

    return markdown([scene, "flags", "PSNR", "corrected PSNR", "SSIM"], each(row, cases))

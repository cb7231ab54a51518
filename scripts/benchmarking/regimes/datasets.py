"""The datasets that the regimes make from a scene. A name may end in -thin, -bare, -few or -images_N.

The scene demo is ray-traced.
"""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarking.regimes.cases import GROWTH, SCALE_BUDGET
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.data.prepare.pipeline import prepare
from splat_densify.errors import InputError
from splat_densify.train.frame import evenly_spaced

_FEW = 24
_ONE_SIDE = ("skull",)  # spread over its whole orbit, so few photos overlap too little to be placed


def dataset_folder(name: str, scenes: Path, out: Path) -> Path:
    """It is made in `out` once."""
    scene, _, kind = name.partition("-")
    if name == "demo":
        kind = name
    elif not (scenes / scene).is_dir():
        raise InputError(f"{scenes} has no scene {scene}. Name those that it has with --only.")
    if kind and not (out / name).exists():
        print(f"Making the dataset {name}", flush=True)
        out.mkdir(parents=True, exist_ok=True)
        makers: dict[str, Callable[[Path, Path], None]] = {
            "thin": _thinned,
            "bare": partial(_thinned, points=0),
            "few": _from_few_photos,
            "demo": lambda _, folder: write_demo_dataset(folder, size=96),
        }
        with tempfile.TemporaryDirectory(dir=out) as work:  # so that a stopped run leaves no half of one
            makers.get(kind, partial(_with_photos, photos=kind))(scenes / scene, Path(work, name))
            Path(work, name).rename(out / name)
    return out / name if kind else scenes / scene


def _with_photos(scene: Path, folder: Path, photos: str) -> None:
    """The scene with no other photos than its folder `photos`, so that any commit reads those."""
    if not (scene / photos).is_dir():
        raise InputError(f"The papers score against {scene / photos}, which is missing. Download it too.")
    for name in "sparse", photos:
        shutil.copytree(scene / name, folder / name)


def _thinned(scene: Path, folder: Path, points: int = SCALE_BUDGET // GROWTH) -> None:
    """By default, its cloud is as small for the scale model's budget as a real one is for a real budget."""
    dataset = load_dataset(scene)
    rows = np.random.RandomState(0).permutation(len(dataset.points))[:points]
    model = replace(dataset.model, points=dataset.points[rows], colors=dataset.colors[rows])
    write_model(folder / "sparse/0", model)
    shutil.copytree(dataset.photo_folder, folder / "images")


def _from_few_photos(scene: Path, folder: Path) -> None:
    """Cameras and points come from these photos alone, through `prepare`."""
    dataset = load_dataset(scene)
    chosen = evenly_spaced(range(len(dataset.views)), _FEW)
    if scene.name in _ONE_SIDE:
        axes = np.array([camera.world_to_camera[2, :3] for camera in dataset.cameras])
        unlike = -axes @ axes.T
        chosen = unlike[np.sort(unlike)[:, _FEW - 1].argmin()].argsort()[:_FEW].tolist()
    with tempfile.TemporaryDirectory() as work:
        for index in chosen:
            shutil.copy(dataset.views[index].picture.path, work)
        prepare(Path(work), folder)

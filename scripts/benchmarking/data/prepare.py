"""Prepare scenes from their photos alone, and train on the result and on the given model alike."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarking.runs import Runner, markdown, mean
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.data.prepare.pipeline import prepare

HEADER = "scene", "registered", "points", "CPU time", "wall time", "given model", "prepared"


def main(
    scenes: tuple[Path, ...],
    /,
    out: Path = Path("out/prepare"),
    steps: int = 1500,
    max_size: int = 256,
    budget: int = 10_000,
    seeds: int = 2,
    device: str = "cpu",
) -> None:
    """Print a table of held-out PSNR. Whatever `out` already holds is not computed again.

    Args:
        scenes: COLMAP datasets.
        seeds: Runs on each model; 0 only prepares.
    """
    rows = []
    for scene in scenes:
        given, name = load_dataset(scene), scene.resolve().name
        cost = prepared_once(given.photo_folder, out / name)
        ours = load_dataset(out / name)
        pair = {f"{name}-{kind}": out / "compared" / name / kind for kind in ("given", "prepared")}
        for dataset, folder in zip((given, ours), pair.values(), strict=True):
            write_with_the_same_test_photos(dataset, given, ours, folder)
        flags = {"steps": steps, "max_size": max_size, "budget": budget, "skip_missing": True}
        with Runner(pair, out, device, jobs=1) as runner:
            runs = [[runner.run(key, flags | {"seed": seed}) for seed in range(seeds)] for key in pair]
        counts = f"{len(ours.views)} of {len(given.views)}", f"{len(ours.points):,}"
        scores = (f"{mean(each, 'psnr'):.2f}" if each else "" for each in runs)
        rows.append([name, *counts, f"{cost['cpu']:.0f} s", f"{cost['wall']:.0f} s", *scores])
    print(markdown(HEADER, rows))


def prepared_once(photos: Path, dataset: Path) -> dict[str, Any]:
    """The seconds that preparing took."""
    record = dataset.with_name(f"{dataset.name}.json")
    if not record.exists():
        cpu, wall = time.process_time(), time.monotonic()

        print(f"Preparing {dataset.name}", flush=True)
        prepare(photos, dataset)
        record.write_text(json.dumps({"cpu": time.process_time() - cpu, "wall": time.monotonic() - wall}))
    return json.loads(record.read_text())


def write_with_the_same_test_photos(dataset: Dataset, given: Dataset, ours: Dataset, folder: Path) -> None:
    """A copy whose model names all of the given photos, so that the same ones are held out.

    A photo that did not register is missing from our copy, and also from the given one if it is held out.
    """
    own = {shot.name: shot for shot in dataset.model.shots}
    stand_in = dataset.model.shots[0]
    shots = tuple(own.get(shot.name, replace(stand_in, name=shot.name)) for shot in given.model.shots)
    write_model(folder / "sparse/0", replace(dataset.model, shots=shots))
    unscored = {given.cameras[index].name for index in given.test} - {camera.name for camera in ours.cameras}
    for view in dataset.views:
        link = folder / "images" / view.shot.name
        if view.shot.name not in unscored and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(view.picture.path.resolve())

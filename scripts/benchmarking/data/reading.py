"""Time the reading of a dataset, and of copies with several times its photos and points."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from splat_densify.data.capture.colmap import open_model
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.dataset import build_dataset, load_dataset
from splat_densify.data.options import DatasetOptions

Result = TypeVar("Result")


def main(dataset: Path, /, times: tuple[int, ...] = (1, 10), max_size: int = 320) -> None:
    """Print CPU seconds, summed over threads, for each multiple of the dataset."""
    print("| photos | points | read the model | check photos, clean points | decode all photos |")
    print("| --- | --- | --- | --- | --- |")
    for copies in times:
        with tempfile.TemporaryDirectory() as folder:
            multiply(dataset, Path(folder), copies)
            print(table_row(Path(folder), DatasetOptions(max_size=max_size)))


def multiply(source: Path, target: Path, copies: int) -> None:
    """Link the photos into `copies` sub-folders, and repeat the points with a small shift."""
    model, photos = open_model(source).model, load_dataset(source).photo_folder
    (target / "images").mkdir()
    for copy in range(copies):
        (target / "images" / str(copy)).symlink_to(photos.resolve())
    shots = tuple(replace(shot, name=f"{copy}/{shot.name}") for copy in range(copies) for shot in model.shots)
    points = np.concatenate([model.points + 1e-4 * copy for copy in range(copies)])
    colors = np.tile(model.colors, (copies, 1))
    write_model(target / "sparse/0", replace(model, shots=shots, points=points, colors=colors))


def table_row(folder: Path, options: DatasetOptions) -> str:
    found, reading = timed(lambda: open_model(folder))
    dataset, checking = timed(lambda: build_dataset(folder, found, options))
    _, decoding = timed(lambda: [dataset.photo(i).nbytes for i in range(len(dataset.cameras))])
    seconds = " | ".join(f"{value:.2f} s" for value in (reading, checking, decoding))
    return f"| {len(dataset.cameras):,} | {len(found.model.points):,} | {seconds} |"


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.process_time()
    return work(), time.process_time() - start

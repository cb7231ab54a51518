"""Find the poses of scenes from their photos alone, in several forms, and compare them with their own."""

import json
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarking.runs import markdown
from splat_densify.data.capture.footage import find_footage
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.optics import field_of_view
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.data.prepare.judging import lenses_of
from splat_densify.data.prepare.photos import copy_photos
from splat_densify.data.prepare.pipeline import solve
from splat_densify.data.prepare.sfm import Solver
from splat_densify.errors import InputError

Form = Literal["given", "640", "480", "reversed"]
HEADER = (
    "scene",
    "form",
    "photos",
    "placed",
    "within 1°",
    "median",
    "worst",
    "position",
    "lens",
    "tries",
    "seconds",
)


def main(
    scenes: tuple[Path, ...],
    /,
    out: Path = Path("out/poses"),
    forms: tuple[Form, ...] = ("given", "640", "480", "reversed"),
) -> None:
    """Print the errors of the cameras' directions in degrees, and the CPU seconds after the first matching.

    `position` is the median error as a share of the cameras' spread, and `lens` that of the field of view.
    `out` keeps the matches and the rows: delete a row.json to place its photos again.

    Args:
        scenes: Datasets with poses.
        forms: The photos as given; without tags at 640 or 480 pixels; or at 640 with their order reversed.
    """
    rows = []
    for scene in scenes:
        given, name = load_dataset(scene), scene.resolve().name
        for form in forms:
            record = out / f"{name}-{form}" / "row.json"
            if not record.exists():
                row = _measured(given, form, record.parent)
                record.write_text(json.dumps(row))
            rows.append([name, form, str(len(given.views)), *json.loads(record.read_text())])
    print(markdown(HEADER, rows))


def write_photos(given: Dataset, form: Form, folder: Path) -> dict[str, np.ndarray]:
    """Returns their poses, by their new names without the suffix."""
    folder.mkdir(parents=True)
    views = given.views[::-1] if form == "reversed" else given.views
    for number, view in enumerate(views):
        if form == "given":
            shutil.copyfile(view.picture.path, folder / f"{number:05}{view.picture.path.suffix}")
            continue
        with Image.open(view.picture.path) as photo:
            factor = (480 if form == "480" else 640) / max(photo.size)
            size = round(factor * photo.width), round(factor * photo.height)
            bare = photo.convert("RGB").resize(size, Image.Resampling.LANCZOS)
        bare.info.clear()
        bare.save(folder / f"{number:05}.jpg", quality=85)
    return {f"{n:05}": _centred(view.shot.world_to_camera, view.lens) for n, view in enumerate(views)}


def _centred(world_to_camera: np.ndarray, lens: Lens) -> np.ndarray:
    """The pose [4, 4], turned to look through the middle of the picture.

    An off-centre lens is nearly a centred one that is turned, and two models may differ in which they use.
    """
    ray = (np.array([lens.width, lens.height]) / 2 - lens.principal_point) / lens.focal
    turn = Rotation.align_vectors([0, 0, 1], [*ray, 1])[0].as_matrix()
    return np.vstack([turn @ world_to_camera[:3], [0, 0, 0, 1]])


def _measured(given: Dataset, form: Form, folder: Path) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as temporary:
        work, kept = Path(temporary), folder / "matches.db"
        poses = write_photos(given, form, work / "photos")
        stills = copy_photos(find_footage(work / "photos"), work / "images", [], lambda *_: None)
        start = 0.0

        def report(stage: str, done: int, total: int) -> None:
            nonlocal start
            if stage == "Placing cameras" and not start:
                with solver.open() as database:  # closing it writes all of it to one file
                    database.num_images()
                shutil.copyfile(solver.database, work / kept.name)
                (work / kept.name).replace(kept)
                start = time.process_time()

        solver = Solver(stills, work / "images", work, report)
        if kept.exists():
            shutil.copyfile(kept, solver.database)
        try:
            model, _, tries = solve(solver, False, None, [])
        except InputError as error:
            print(f"{folder.name}: {error}", flush=True)
            return ["refused", *[""] * 6, f"{time.process_time() - start:.0f}"]
    seconds, (turns, shifts) = time.process_time() - start, errors(model, poses)
    lens = np.median([field_of_view(lens) for lens in lenses_of(model)]) / field_of_view(given.views[0].lens)
    counts = str(len(turns)), str((turns < 1).sum())
    figures = f"{np.median(turns):.2f}", f"{turns.max():.1f}", f"{np.median(shifts):.1%}", f"{lens - 1:+.0%}"
    return [*counts, *figures, str(tries), f"{seconds:.0f}"]


def errors(model: Any, poses: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each camera's turn in degrees and its shift in units of their spread, after the best similarity."""
    images = list(map(model.image, model.reg_image_ids()))
    own = [
        _centred(i.cam_from_world().matrix(), lens) for i, lens in zip(images, lenses_of(model), strict=True)
    ]
    true = np.linalg.inv([poses[Path(image.name).stem] for image in images])
    turns = Rotation.from_matrix(true[:, :3, :3] @ np.array(own)[:, :3, :3])
    found = turns.mean().apply([image.projection_center() for image in images])
    found, places = found - found.mean(0), true[:, :3, 3] - true[:, :3, 3].mean(0)
    shifts = np.linalg.norm(found * (found * places).sum() / (found**2).sum() - places, axis=1)
    return np.degrees((turns * turns.mean().inv()).magnitude()), shifts / np.sqrt((places**2).sum(1).mean())

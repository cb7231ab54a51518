"""Prepare stretched and off-centre copies of scenes, and train on the result and on their true models."""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from benchmarking.data import prepare
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.data.prepare.stills import save_still
from splat_densify.errors import InputError

# The factor on the width, and the shares that are cut from the left and from the top.
SHAPES = {"plain": (1.0, 0.0, 0.0), "stretched": (1.1, 0.0, 0.0), "off-centre": (1.0, 0.16, 0.1)}


def main(
    scenes: tuple[Path, ...],
    /,
    out: Path = Path("out/lens"),
    photo_size: int = 512,
    steps: int = 1500,
    max_size: int = 256,
    budget: int = 10_000,
    seeds: int = 2,
    device: str = "cpu",
) -> None:
    """Print a table of held-out PSNR. Whatever `out` already holds is not computed again.

    Args:
        scenes: COLMAP datasets with SIMPLE_RADIAL lenses.
        photo_size: The longer side to which the photos are shrunk before they are reshaped.
        seeds: Runs on each model; 0 only prepares.
    """
    copies = []
    for scene in scenes:
        for shape in SHAPES:
            copies.append(out / "copies" / f"{scene.resolve().name}-{shape}")
            if not (copies[-1] / "sparse").exists():
                write_reshaped(load_dataset(scene), shape, photo_size, copies[-1])
    prepare.main(tuple(copies), out, steps, max_size, budget, seeds, device)


def write_reshaped(dataset: Dataset, shape: str, longest: int, folder: Path) -> None:
    """A copy of the dataset, whose model has the lens that the change of shape gives."""
    stretch, left, top = SHAPES[shape]
    lenses = {}
    for view in dataset.views:
        lens, (width, height) = view.lens, view.size(longest)
        if lens.model != "SIMPLE_RADIAL":
            raise InputError(f"{view.shot.name} has a lens of the model {lens.model}, not SIMPLE_RADIAL.")
        width = round(stretch * width)
        x, y = round(left * width), round(top * height)
        with Image.open(view.picture.path) as photo:
            copy = photo.resize((width, height), Image.Resampling.LANCZOS).crop((x, y, width, height))
        copy.info.clear()
        save_still(copy, folder / "images" / view.shot.name)
        (focal, cx, cy, k), sx, sy = lens.params, width / lens.width, height / lens.height
        params = focal * sx, focal * sy, cx * sx - x, cy * sy - y, k, 0.0, 0.0, 0.0
        lenses[view.shot.lens_id] = Lens("OPENCV", *copy.size, params)
    write_model(folder / "sparse/0", replace(dataset.model, lenses=lenses))

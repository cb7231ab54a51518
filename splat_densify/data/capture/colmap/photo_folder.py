"""Finding the photos that belong to a COLMAP model."""

import os
from collections.abc import Sequence
from pathlib import Path

from splat_densify.data.capture.model import Layout
from splat_densify.data.capture.names import PHOTO_FOLDER, Folder
from splat_densify.data.wording import some_of
from splat_densify.errors import InputError


def find_layout(dataset: Path, model_folder: Path, names: Sequence[str]) -> Layout:
    """The dataset's root, and the first likely folder with any of the photos: images/, images_2/, ..."""
    roots = _roots(dataset, model_folder)
    candidates = [(root, path) for root in roots for path in _photo_folders(root)]
    for root, path in [*candidates, *zip(roots, roots, strict=True)]:
        folder = Folder(path)
        if any(folder.find(name) for name in names):
            return Layout(dataset if root.resolve().is_relative_to(dataset.resolve()) else root, path)
    expected = candidates[0][1] if candidates else roots[-1] / "images"
    advice = "Put them there under those names."
    for copies in sorted([*dataset.glob("dense/images"), *dataset.glob("dense/*/images")]):
        if copies != expected and any(map(Folder(copies).find, names)):
            advice = (
                f"Restore the originals. Those in {copies} are undistorted, and fit only the model that "
                f"COLMAP wrote to {copies.with_name('sparse')}."
            )
    raise InputError(
        f"None of the {len(names):,} photos that {model_folder} names ({some_of(names)}) is in {expected}. "
        f"{advice}"
    )


def _roots(dataset: Path, model_folder: Path) -> list[Path]:
    """The folders that may hold images/, nearest to the model first.

    The undistorter writes images/ beside its own sparse/, and the distorted originals further up must not be
    paired with that model. A path straight to a model leads up out of sparse/0 and colmap/.
    """
    top, model_folder = dataset.resolve(), model_folder.resolve()
    if top in model_folder.parents:
        between = model_folder.parents[: model_folder.parents.index(top)]
        roots = [*(folder for folder in between if _photo_folders(folder)), dataset]
    else:
        roots = [dataset]
    above = Path(os.path.abspath(dataset))  # noqa: PTH100 - a linked model belongs where the link is
    is_model = top == model_folder
    while not _photo_folders(above) and above != above.parent:
        if not (is_model or above.name.lower() in ("sparse", "colmap")):
            break
        above, is_model = above.parent, False
        roots.append(above)
    return roots


def _photo_folders(root: Path) -> list[Path]:
    matches = ((PHOTO_FOLDER.fullmatch(path.name), path) for path in root.glob("[iI]*"))
    return [path for _, path in sorted((int(m[1] or 1), path) for m, path in matches if m and path.is_dir())]

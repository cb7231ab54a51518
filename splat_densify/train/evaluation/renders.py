"""Held-out renders and their photos as PNG files, so that any other tool can score them."""

import os
from itertools import count
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from torch import Tensor

from splat_densify.data.dataset import Dataset
from splat_densify.errors import InputError
from splat_densify.files import atomic_write
from splat_densify.train.views import View

_FOLDERS = ("renders", "gt", "masks")  # the first two as the original 3DGS names them


def as_bytes(image: Tensor) -> np.ndarray:
    """A render from 0 to 1 as uint8."""
    return (image * 255).round().byte().cpu().numpy()


class RenderWriter:
    """An `on_render` for `evaluate`. Pixels that do not count are black in both pictures and in the mask."""

    def __init__(self, folder: Path, dataset: Dataset) -> None:
        if Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(dataset.root)):
            raise InputError(
                f"--save-renders {folder} lies inside the dataset {dataset.root}, which is never written to. "
                "Choose a folder outside it."
            )
        if folder.exists() and not folder.is_dir():
            raise InputError(f"--save-renders {folder} is a file. Give a folder.")
        if taken := [name for name in _FOLDERS if os.path.lexists(folder / name)]:
            raise InputError(
                f"--save-renders {folder} already holds {', '.join(taken)}. Give another folder, so that "
                "no earlier picture is replaced or scored along with these."
            )
        self._folder, self._names = folder, _file_names(dataset)

    def __call__(self, image: Tensor, view: View) -> None:
        pictures = [as_bytes(image), view.rgb.cpu().numpy()]
        if view.valid is not None:
            valid = view.valid.cpu().numpy()
            pictures = [*(picture * valid[..., None] for picture in pictures), valid * np.uint8(255)]
        for kind, picture in zip(_FOLDERS, pictures, strict=False):
            (self._folder / kind).mkdir(parents=True, exist_ok=True)
            with atomic_write(self._folder / kind / self._names[view.index], overwrite=False) as file:
                Image.fromarray(picture).save(file, "PNG")


def _file_names(dataset: Dataset) -> dict[int, str]:
    """For each held-out photo, a name without folders that differs from the others' on any file system."""
    names: dict[int, str] = {}
    taken: set[str] = set()
    for index in dataset.test:
        path = PurePosixPath(dataset.cameras[index].name.replace("\\", "/"))
        stem = "_".join(part for part in path.with_suffix("").parts if part not in ("/", ".."))
        candidates = (f"{stem}.png" if number == 1 else f"{stem}-{number}.png" for number in count(1))
        names[index] = next(name for name in candidates if name.casefold() not in taken)
        taken.add(names[index].casefold())
    return names

"""The splat file that `--init` starts a run from."""

from pathlib import Path

from splat_densify.data.dataset import Dataset
from splat_densify.data.splats import Splats
from splat_densify.data.splats.reading import read_splats
from splat_densify.errors import InputError
from splat_densify.train.start.alignment import frame_mismatch, placed

# Files hold infinite logits for opacities of 0 and 1, and beyond these a gradient could not move one.
_LOGITS = -12.0, 8.0


def read_init(path: Path) -> Splats:
    """Its Gaussians that can be trained."""
    splats = read_splats(path)
    if not (drawable := splats.drawable()).any():
        raise InputError(f"--init {path} holds no Gaussian that can be drawn.")
    splats = splats if drawable.all() else splats.select(drawable)
    splats.opacity_logits = splats.opacity_logits.clip(*_LOGITS)
    return splats


def check_init(path: Path, splats: Splats, dataset: Dataset) -> None:
    if splats.levelled:
        raise InputError(
            f"--init {path} was levelled, so the cameras no longer fit it. Export it without --level."
        )
    if mismatch := frame_mismatch(placed(splats, dataset), dataset):
        raise InputError(f"--init {path} {mismatch}")

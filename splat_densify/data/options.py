"""How to read a dataset. Light enough for `--help` to import."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from splat_densify.values import PositiveInt, hints_of, typed


@dataclass(frozen=True)
class DatasetOptions:
    """Which parts of a dataset to use, and at what size."""

    max_size: PositiveInt | None = None
    """Shrink photos until their longer side is at most this many pixels."""
    test_every: int = 8
    """Hold out photos 0, N, 2N, ... in name order; 0 holds out none. A dataset's own split comes first."""
    model: Path | None = None
    """A COLMAP model's folder, such as sparse/1, or a transforms.json. By default, the largest model."""
    masks: Path | None = None
    """Folder of masks, in which black means "ignore this pixel"."""
    importance: Path | None = None
    """Folder of masks, in which white marks the subject."""
    skip_missing: bool = False
    """Go on without the photos that the model names but the folder lacks."""
    as_is: bool = False
    """Keep stray cameras and black rims, and ignore colour profiles, as other trainers do."""
    images: str | None = None
    """The dataset's folder of photos, such as images_4, on which papers score. By default, the largest."""
    hold_out: Literal["every", "above", "gap"] = "every"
    """`above` and `gap` test away from the path: on the steepest photos, or on a stretch left out."""

    def __post_init__(self) -> None:
        for name, hint in hints_of(DatasetOptions).items():
            vars(self)[name] = typed(getattr(self, name), hint, "--" + name.replace("_", "-"))

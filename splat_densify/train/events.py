"""What `train` yields: one `Started`, many `Progress` and `Saved`, then `Finished` or `Interrupted`.

Under torchrun only the first rank yields these, apart from `Interrupted`. Steps count rendered training
views. Positions are in the frame of the exported Gaussians: COLMAP's, minus `Splats.offset`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy import ndarray

    from splat_densify.data.dataset import Dataset
    from splat_densify.data.splats import Splats
    from splat_densify.train.settings import Settings


@dataclass(frozen=True)
class Started:
    """The dataset is loaded and every setting is decided."""

    out: Path
    """Where the run writes. That is a subfolder of `--out` while an earlier run is still in its place."""
    dataset: Dataset
    settings: Settings
    device: str
    step: int
    """Above zero in a resumed run."""
    gaussians: int
    notes: tuple[str, ...]
    """Sentences for the user: why this device, what was chosen automatically, what is odd in the dataset."""
    snapshot: Callable[[], Splats]
    """Copies the current Gaussians. Call it between events, on the thread that iterates."""
    held_out: bool = True
    """False if the model of `--init` may have been trained on the dataset's test photos."""


@dataclass(frozen=True)
class Progress:
    """One line of log.jsonl."""

    step: int
    loss: float
    """The mean since the previous line."""
    gaussians: int
    seconds: float
    """Time spent in training steps, over all resumptions, without the time spent compiling kernels."""
    rates: Mapping[str, float]
    psnr: float | None
    """On a few test photos. None where it was not measured at this step."""


@dataclass(frozen=True)
class Saved:
    step: int
    checkpoint: Path


@dataclass(frozen=True)
class Interrupted:
    """A signal asked the run to stop, and it has saved its checkpoint."""

    step: int
    checkpoint: Path
    signal: int


@dataclass(frozen=True)
class Preview:
    """One photo beside the result."""

    camera: int
    """An index into `Dataset.cameras`."""
    name: str
    photo: ndarray
    """uint8 [H, W, 3]."""
    render: ndarray
    """uint8 [H, W, 3]."""
    valid: ndarray | None
    """bool [H, W]: the pixels that count. None: all."""
    psnr: float
    ssim: float
    score: ndarray | None = None
    """float32 [H, W]: the scores of the last round, blended like colours; NaN where nothing is drawn."""
    threshold: ndarray | None = None
    """The same for the growth thresholds. Only the `score` strategy has these two."""
    depth: ndarray | None = None
    """float32 [H, W], in the dataset's unit; NaN where the model is see-through."""
    measured: ndarray | None = None
    """The same from the photo's depth map, if it has one that is scored; NaN where that is unknown."""


@dataclass(frozen=True)
class Finished:
    """Every file of the run but the report is written."""

    out: Path
    """`--out`, except that a failed run does not replace an earlier one, and stays in its subfolder."""
    metrics: Mapping[str, Any]
    """What metrics.json holds. `psnr` and `ssim` are None when no photo is held out."""
    splats: Splats
    history: tuple[Progress, ...]
    """From step 0, also in a resumed run."""
    previews: tuple[Preview, ...]
    """The two worst held-out photos, the median and the best. Training photos when none is held out."""
    added: ndarray
    """float32 [A, 3]: a bounded sample, over all rounds, of where the `score` strategy added Gaussians."""
    recycled: ndarray
    """float32 [R, 3]: the same for where it recycled them."""


Event = Started | Progress | Saved | Interrupted | Finished

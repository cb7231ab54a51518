"""A run's events as TensorBoard logs. It needs the extra `tensorboard`."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from splat_densify.data.splats import Splats
from splat_densify.errors import InputError
from splat_densify.train.evaluation import display
from splat_densify.train.evaluation.renders import as_bytes
from splat_densify.train.events import Event, Finished, Progress, Started
from splat_densify.train.frame import evenly_spaced, frame_of
from splat_densify.train.model import from_splats
from splat_densify.train.run.folder import TENSORBOARD
from splat_densify.train.views import load_view

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_PHOTOS = 3
_PICTURE_SIZE = 640
_PICTURES = 5  # of each photo, spread evenly over a run


class TensorBoardLog:
    """Call it with each event that `train` yields, and `close` it at the end."""

    def __init__(self) -> None:
        if find_spec("tensorboard") is None:
            raise InputError(
                "--tensorboard needs the tensorboard package. In this project's checkout, run:\n"
                '  pip install ".[tensorboard]"'
            )
        self._log: _OpenLog | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._log = _OpenLog(event)
        elif self._log is not None and isinstance(event, Progress):
            self._log.progress(event)
        elif self._log is not None and isinstance(event, Finished):
            self._log.finish(event)

    def close(self) -> None:
        if self._log is not None:
            self._log.writer.close()


def _writer(out: Path, purge_step: int | None = None) -> "SummaryWriter":
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(str(out.resolve() / TENSORBOARD), purge_step=purge_step, flush_secs=10)


class _OpenLog:
    def __init__(self, started: Started) -> None:
        self._started, self._pictured = started, started.step
        dataset = started.dataset
        self._frame = frame_of(dataset)
        self._small = dataset.with_max_size(min(started.settings.max_size, _PICTURE_SIZE))
        self._kind = "held_out" if started.held_out else "test"
        # A killed run has logged past its checkpoint. `purge_step` makes TensorBoard forget those steps.
        self.writer = _writer(started.out, purge_step=started.step + 1)
        self._close_at_the_end(started.step)

    def progress(self, line: Progress) -> None:
        scalars = {"train/loss": line.loss, "train/gaussians": line.gaussians, "train/seconds": line.seconds}
        scalars |= {f"rate/{name}": rate for name, rate in line.rates.items()}
        if line.psnr is not None:
            scalars[f"{self._kind}/psnr"] = line.psnr
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, line.step)
        steps = self._started.settings.steps
        if line.step * _PICTURES // steps > self._pictured * _PICTURES // steps:
            self._pictures(self._started.snapshot(), line.step)
        self._close_at_the_end(line.step)

    def _close_at_the_end(self, step: int) -> None:
        """A run that replaces another moves its files then."""
        if step >= self._started.settings.steps:
            self.writer.close()

    def finish(self, finished: Finished) -> None:
        self.writer = _writer(finished.out)
        for key, value in finished.metrics.items():
            if isinstance(value, int | float) and not isinstance(value, bool):
                self.writer.add_scalar(f"final/{key}", value, finished.metrics["steps"])

    def _pictures(self, splats: Splats, step: int) -> None:
        """Each shows a photo on the left and its render on the right."""
        self._pictured = step
        dataset, device = self._small, torch.device(self._started.device)
        gaussians = from_splats(splats, self._frame, device)
        kind = self._kind if dataset.test else "train"
        for index in evenly_spaced(dataset.test or dataset.train, _PHOTOS):
            view = load_view(dataset, self._frame, index, splats.background)
            pair = np.hstack([view.rgb.numpy(), as_bytes(display(gaussians, view.to(device)))])
            self.writer.add_image(f"{kind}/{dataset.cameras[index].name}", pair, step, dataformats="HWC")

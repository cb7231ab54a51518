"""What a run remembers about itself: its log, its time and memory, and where its rounds acted."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.kernels.stopwatch import COMPILING
from splat_densify.render import psnr
from splat_densify.train.evaluation import display, has_pixels
from splat_densify.train.events import Progress
from splat_densify.train.frame import evenly_spaced
from splat_densify.train.memory import peak_bytes
from splat_densify.train.trainer import Trainer

_PROBED_PHOTOS = 3
_KEPT_POSITIONS = 50_000


class Journal:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.history: list[Progress] = []
        self.seconds = 0.0
        self.compile_seconds: float | None = 0.0  # None: unknown, and within `seconds`
        self._loss = torch.zeros((), device=trainer.device)  # summed since the last line of the log
        self._positions: dict[str, list[Tensor]] = {"added": [], "recycled": []}
        self._memory: dict[str, float] = {}

    @contextmanager
    def timing(self) -> Iterator[None]:
        start, compiled = time.perf_counter(), COMPILING.seconds
        yield
        compiling = COMPILING.seconds - compiled
        self.seconds += max(time.perf_counter() - start - compiling, 0.0)
        if self.compile_seconds is not None:
            self.compile_seconds += compiling

    def note_update(self, loss: Tensor) -> None:
        self._loss += loss
        densifier = self.trainer.densifier
        record = densifier.state.get("last_round")
        if record is not None and record["step"] == self.trainer.updates_done - 1:
            start, stop, every = densifier.rounds
            share = max(_KEPT_POSITIONS * every // (stop - start + every), 1)
            for kind, samples in self._positions.items():
                positions = record[f"{kind}_positions"]
                samples.append(positions[:: len(positions) // share + 1].to("cpu", copy=True))

    def progress(self, probe: bool) -> Progress:
        """Add a line to the log. Every rank must call it."""
        trainer = self.trainer
        views = trainer.steps_done - (self.history[-1].step if self.history else 0)
        loss = self._pooled_loss() / views
        trainer.check_finite(loss, parameters=probe)
        self._loss.zero_()
        score = self._probe() if probe and trainer.ranks.first else None
        self.history.append(
            Progress(trainer.steps_done, loss, trainer.count, self.seconds, trainer.rates(), score)
        )
        return self.history[-1]

    def lines(self) -> list[dict[str, Any]]:
        return [asdict(line) for line in self.history]

    def positions(self, kind: str) -> np.ndarray:
        """[M, 3], where Gaussians were "added" or "recycled", in the frame of the export."""
        return self.trainer.frame.to_exported(torch.cat([torch.zeros(0, 3), *self._positions[kind]]).numpy())

    def peak_memory(self) -> dict[str, float]:
        """In MiB, over all resumptions."""
        for name, size in peak_bytes(self.trainer.device).items():
            key = f"peak_{name}_mb"
            self._memory[key] = max(self._memory.get(key, 0.0), round(size / 2**20, 1))
        return dict(self._memory)

    def state_dict(self) -> dict[str, Any]:
        """Every rank must call it. Raises if training has diverged, so that no bad state gets saved."""
        loss = self._pooled_loss()
        self.trainer.check_finite(loss)
        return {
            "history": self.lines(),
            "seconds": self.seconds,
            "compile_seconds": self.compile_seconds,
            "loss": loss,
            "positions": self._positions,
            "memory": self.peak_memory(),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.history = [Progress(**line) for line in saved["history"]]
        self.seconds, self._positions, self._memory = saved["seconds"], saved["positions"], saved["memory"]
        self.compile_seconds = saved["compile_seconds"]
        self._loss.fill_(saved["loss"] if self.trainer.ranks.first else 0)

    def _pooled_loss(self) -> float:
        with self.timing():  # this is where the host waits for the steps that a GPU still has queued
            total = self._loss.clone()
            self.trainer.ranks.sum([total])
            return total.item()

    @torch.no_grad()
    def _probe(self) -> float | None:
        """The PSNR of a few held-out photos."""
        trainer = self.trainer
        views = [trainer.view(index) for index in evenly_spaced(trainer.dataset.test, _PROBED_PHOTOS)]
        gaussians = trainer.gaussians()
        scores = [float(psnr(display(gaussians, v), v.rgb, v.valid)) for v in views if has_pixels(v.valid)]
        return fmean(scores) if scores else None

"""Timed runs on one dataset. Under `--against`, another commit's package runs this file too.

Reading a dataset takes longer than a short run, so that is done once for all of them.
"""

import json
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from splat_densify.data.dataset import load_dataset
from splat_densify.data.splats.ply import write_ply
from splat_densify.kernels.threads import reserve_cores
from splat_densify.train.config import TrainConfig
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer

SPLATS, RECORD = "splats.ply", "run.json"
_WARM_UP = {"steps": 40, "budget": 2_000, "max_size": 48}  # meets every kernel


class Bench:
    def __init__(self, path: Path, device: str, flags: dict[str, Any] | None = None) -> None:
        """`flags` are those of any of the runs, which all have one split."""
        split = {name: value for name, value in (flags or {}).items() if name == "hold_out"}
        self._dataset, self._device = load_dataset(path, **split), torch.device(device)
        self.at_size = cache(self._dataset.with_max_size)
        self._found: dict[str, Any] = {}

    def train(self, flags: dict[str, Any], folder: Path, kind: type[Trainer] = Trainer) -> None:
        """Write the result and its seconds, which cover the start and the steps, but no reading of photos."""
        trainer, seconds = self.run(flags, kind)
        folder.mkdir(parents=True, exist_ok=True)
        write_ply(folder / SPLATS, trainer.splats())
        (folder / RECORD).write_text(json.dumps({"seconds": seconds, "max_size": trainer.settings.max_size}))

    def run(self, flags: dict[str, Any], kind: type[Trainer]) -> tuple[Trainer, float]:
        """The finished trainer and its seconds. What `auto` finds in the photos is looked for only once."""
        if not self._found:
            settings = self._run(_WARM_UP, Trainer)[0].settings
            background = ",".join(map(str, settings.background)) if settings.background else "none"
            self._found = {"exposure": "on" if settings.exposure else "off", "background": background}
        return self._run(self._found | flags, kind)

    def _run(self, flags: dict[str, Any], kind: type[Trainer]) -> tuple[Trainer, float]:
        config = TrainConfig(dataset=self._dataset.root, out=Path(), **flags)
        if config.recipe is not None:
            config = replace(config, recipe=Path(config.recipe))
        settings = resolve(config, self._dataset, self._device)
        dataset = self.at_size(settings.max_size)
        for index in dataset.train:
            dataset.photo(index)
        with reserve_cores():
            began = self._clock()
            trainer = kind(dataset, settings, self._device)
            seconds = self._clock() - began
            with closing(trainer.views):
                trainer.views.preload(range(settings.steps))
                began = self._clock()
                while not trainer.done:
                    trainer.step()
                return trainer, seconds + self._clock() - began

    def _clock(self) -> float:
        """On the CPU it is the processor's time, which other work on the machine changes little."""
        if self._device.type == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()


if __name__ == "__main__":
    job = json.load(sys.stdin)
    torch.set_num_threads(job["threads"])
    bench = Bench(Path(job["dataset"]), job["device"], next(iter(job["runs"].values())))
    for place, run_flags in job["runs"].items():
        bench.train(run_flags, Path(place))

"""Training runs for the benchmark: each in a process of its own, and each done once."""

import hashlib
import json
import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import torch

from splat_densify.train.config import TrainConfig
from splat_densify.train.events import Finished
from splat_densify.train.run import train

Flags = dict[str, Any]  # fields of TrainConfig
Metrics = dict[str, Any]  # a run's metrics.json
_T = TypeVar("_T")
_R = TypeVar("_R")


def _train(config: TrainConfig, threads: int) -> None:
    torch.set_num_threads(threads)
    *_, ending = train(config)
    if not isinstance(ending, Finished):
        raise KeyboardInterrupt
    (config.out / "checkpoint.pt").unlink()


class Runner:
    """`run` may be called from many threads. A run's folder is named after its flags."""

    def __init__(self, scenes: dict[str, Path], out: Path, device: Any, jobs: int) -> None:
        self.scenes, self.out, self.device = scenes, out, device
        self._threads = max(torch.get_num_threads() // jobs, 1)
        self._slots, self._lock = ThreadPoolExecutor(jobs), threading.Lock()
        self._started: dict[Path, Future[Metrics]] = {}
        self._context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
        self._context.set_forkserver_preload(["splat_densify.train.run", "torch._dynamo"])

    def __enter__(self) -> "Runner":
        self.out.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._slots.shutdown(cancel_futures=True)

    def run(self, scene: str, flags: Flags) -> Metrics:
        flags = {"strategy": "score", "seed": 0, **flags}
        digest = hashlib.sha256(json.dumps(flags, sort_keys=True, default=str).encode()).hexdigest()
        folder = self.out / "runs" / scene / f"{flags['strategy']}-{digest[:10]}"
        with self._lock:
            if folder not in self._started:
                self._started[folder] = self._slots.submit(self._finish, scene, flags, folder)
        return self._started[folder].result()

    def _finish(self, scene: str, flags: Flags, folder: Path) -> Metrics:
        """A fresh process makes the run's memory peak its own."""
        if not (folder / "metrics.json").exists():
            flags = {**flags, "device": self.device, "resume": (folder / "checkpoint.pt").exists()}
            config = TrainConfig(**{"dataset": self.scenes[scene], "out": folder, **flags})
            with ProcessPoolExecutor(1, self._context) as process:
                process.submit(_train, config, self._threads).result()
        metrics = json.loads((folder / "metrics.json").read_text())
        print(
            f"{scene}/{folder.name}: {metrics['psnr']:.2f} dB, {metrics['gaussians']:,} Gaussians", flush=True
        )
        return metrics | {
            "folder": folder,
            "tuning": json.loads((folder / "config.json").read_text())["tuning"],
        }


def each(work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    """`map`, with all items waiting for their runs at once."""
    items = list(items)
    with ThreadPoolExecutor(max(len(items), 1)) as threads:
        return list(threads.map(work, items))


def merged(*parts: Flags) -> Flags:
    """Later flags override earlier ones, also inside `tuning`."""
    flags = {name: value for part in parts for name, value in part.items()}
    tuning = {name: value for part in parts for name, value in part.get("tuning", {}).items()}
    return flags | ({"tuning": tuning} if tuning else {})


def mean(runs: Iterable[Metrics], key: str) -> float:
    return fmean(run[key] for run in runs)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))

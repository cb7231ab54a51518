"""The folder of a run: one writer at a time, and nothing replaced unasked."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from splat_densify.data.capture.colmap.finding import all_models, meanings_of
from splat_densify.data.dataset import Dataset
from splat_densify.data.posed import write_posed_model
from splat_densify.data.run_cameras import CAMERAS_FILE, write_cameras
from splat_densify.data.splats import Splats
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.wording import explaining_os_errors
from splat_densify.errors import InputError
from splat_densify.files import atomic_write
from splat_densify.train.config import TrainConfig
from splat_densify.train.run.checkpoint import load_checkpoint, save_checkpoint
from splat_densify.train.start.poses import REFINED_MODEL

RUN_FILES = (
    *("splats.ply", "metrics.json", "report.html", "log.jsonl", "config.json", "cameras.json"),
    "checkpoint.pt",
)
TENSORBOARD = "tensorboard"  # a folder, written with --tensorboard
_MODEL_FILES = tuple(f"{REFINED_MODEL}/{name}.bin" for name in ("cameras", "images", "points3D"))
_LOCK = ".lock"


class RunFolder:
    """`inspect` before the dataset is loaded, `begin` once training can start, then write, then `close`."""

    def __init__(self, config: TrainConfig) -> None:
        self.path = config.out
        self.checkpoint = self.path / "checkpoint.pt"
        self._config = config
        self._lock: FileLock | None = None

    def inspect(self) -> dict[str, Any] | None:
        """Refuse early what cannot work. Returns the checkpoint to resume, if there is one."""
        self._refuse_inside(self._config.dataset)
        if self._config.overwrite:
            self._refuse_erasing_inputs()
        if any(os.path.lexists(self.path / name) for name in (_LOCK, *RUN_FILES)):
            self._claim()
        elif self._config.resume:
            raise InputError(f"There is no run to resume in {self.path}. Leave out --resume to start one.")
        return load_checkpoint(self.checkpoint) if self._config.resume and self.checkpoint.exists() else None

    def begin(self, dataset_root: Path) -> None:
        """Create the folder, or clear the run that is being replaced. Other files in it are left alone."""
        self._refuse_inside(dataset_root)
        self._claim()
        if self._config.overwrite:
            with self._writing(self.path):
                for name in (*RUN_FILES, *_MODEL_FILES):
                    (self.path / name).unlink(missing_ok=True)
                for log in (self.path / TENSORBOARD).glob("events.out.tfevents.*"):
                    log.unlink()
                for name in REFINED_MODEL, TENSORBOARD:
                    with suppress(OSError):
                        (self.path / name).rmdir()

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def write_checkpoint(self, contents: dict[str, Any]) -> None:
        with self._writing(self.checkpoint):
            save_checkpoint(self.checkpoint, contents)

    def write_splats(self, splats: Splats) -> Path:
        with self._writing(self.path / "splats.ply") as path:
            write_ply(path, splats)
        return path

    def write_cameras(self, dataset: Dataset, offset: np.ndarray) -> None:
        with self._writing(self.path / CAMERAS_FILE):
            write_cameras(self.path, [dataset.cameras[index] for index in dataset.train], offset)

    def write_model(self, dataset: Dataset, world_to_camera: Mapping[int, np.ndarray]) -> None:
        with self._writing(self.path / REFINED_MODEL) as path:
            write_posed_model(path, dataset, world_to_camera)

    def write_json(self, name: str, value: Any) -> None:
        self._write_text(name, json.dumps(value, indent=2) + "\n")

    def write_log(self, lines: Iterable[dict[str, Any]]) -> None:
        self._write_text("log.jsonl", "".join(json.dumps(line) + "\n" for line in lines))

    def _write_text(self, name: str, text: str) -> None:
        with self._writing(self.path / name) as path, atomic_write(path) as file:
            file.write(text.encode())

    def _refuse_inside(self, dataset: Path) -> None:
        if Path(os.path.realpath(self.path)).is_relative_to(os.path.realpath(dataset)):
            raise InputError(
                f"--out {self.path} lies inside the dataset {dataset}, which is never written to. "
                "Choose a folder outside it."
            )

    def _refuse_erasing_inputs(self) -> None:
        own = {os.path.realpath(self.path / name) for name in ("", "splats.ply", REFINED_MODEL)}
        config = self._config
        root = config.dataset.parent if config.dataset.is_file() else config.dataset
        with explaining_os_errors(root):
            models = all_models(root) if config.model is None else meanings_of(root, config.model)
        for name, path in ("--init", config.init), *(("--model", model) for model in models):
            if path is not None and os.path.realpath(path) in own:
                raise InputError(
                    f"--overwrite would erase {name} {path}, which belongs to the run in {self.path}. "
                    "Choose another --out."
                )

    def _claim(self) -> None:
        """Take the folder's lock, which the system frees when the process dies, however it dies."""
        if self._lock is not None:
            return
        lock = FileLock(self.path / _LOCK, timeout=0, thread_local=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, stop it, or choose another --out."
            ) from error
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as the run's folder: {error.strerror}.") from error
        self._lock = lock
        self._refuse_earlier_run()

    def _refuse_earlier_run(self) -> None:
        found = [name for name in RUN_FILES if (self.path / name).exists()]
        resumable = self.checkpoint.name in found
        if not found or self._config.overwrite or (self._config.resume and resumable):
            return
        advice = "Give --resume to continue it," if resumable else "It has no checkpoint to resume. Give"
        raise InputError(
            f"{self.path} already holds a run ({', '.join(found)}). "
            f"{advice} --overwrite to replace it, or another --out."
        )

    @contextmanager
    def _writing(self, path: Path) -> Iterator[Path]:
        try:
            yield path
        except OSError as error:
            kept = self.checkpoint.exists()
            advice = " The last checkpoint is intact: fix that, then continue with --resume." if kept else ""
            raise InputError(f"Cannot write {path}: {error.strerror or error}.{advice}") from error

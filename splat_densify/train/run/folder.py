"""The folder of a run: one writer at a time, and nothing replaced unasked.

With `--overwrite`, the new run trains in the subfolder `REPLACEMENT`, where `--resume` looks first. The old
run stays whole until the new one has finished without failing.
"""

import json
import logging
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from splat_densify.data.capture.colmap.finding import all_models, meanings_of
from splat_densify.data.dataset import Dataset
from splat_densify.data.posed import write_posed_model
from splat_densify.data.run_cameras import CAMERAS_FILE, write_cameras
from splat_densify.data.run_record import REPLACEMENT, read_table, run_in
from splat_densify.data.splats import Splats
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.wording import explaining_os_errors
from splat_densify.errors import InputError
from splat_densify.files import atomic_write, put_in_place, remove_partials
from splat_densify.suggesting import unused
from splat_densify.train.config import TrainConfig
from splat_densify.train.run.checkpoint import load_checkpoint, save_checkpoint
from splat_densify.train.settings.plan import Plan
from splat_densify.train.start.poses import REFINED_MODEL

RUN_FILES = (
    *("splats.ply", "metrics.json", "report.html", "log.jsonl", "config.json", "cameras.json"),
    "checkpoint.pt",
)
TENSORBOARD = "tensorboard"  # a folder, written with --tensorboard
_CHECKPOINT = "checkpoint.pt"
_MODEL_FILES = tuple(f"{REFINED_MODEL}/{name}.bin" for name in ("cameras", "images", "points3D"))
_LOCK = ".lock"
_log = logging.getLogger(__name__)


class RunFolder:
    """`inspect` before the dataset is loaded, `begin` once training can start, then write, then `close`.

    Results are written only where none exist, since the user may have edited those of a finished run.
    """

    def __init__(self, config: TrainConfig) -> None:
        self.path = config.out
        """Where the files go: `out`, or its subfolder while they are to replace an earlier run's."""
        self._config, self._out = config, config.out
        self._lock: FileLock | None = None

    @property
    def checkpoint(self) -> Path:
        return self.path / _CHECKPOINT

    def inspect(self) -> dict[str, Any] | None:
        """Refuse early what cannot work. Returns the checkpoint to resume, if there is one."""
        config = self._config
        if run_in(config.dataset) is None:
            self._refuse_inside(config.dataset)
        self._refuse_erasing_inputs(config.dataset, config.model)
        if config.resume and (self._out / REPLACEMENT / _CHECKPOINT).exists():
            self.path = self._out / REPLACEMENT
        if self._found() or os.path.lexists(self._out / _LOCK):
            self._claim()
        elif config.resume:
            raise InputError(f"There is no run to resume in {self._out}. Leave out --resume to start one.")
        return load_checkpoint(self.checkpoint) if config.resume and self.checkpoint.exists() else None

    def begin(self, plan: Plan) -> None:
        """Create the folder. Files in it that are not a run's are left alone."""
        self._refuse_inside(plan.dataset.root)
        self._refuse_erasing_inputs(plan.source, plan.model)
        self._claim()
        with self._writing(self._out):
            if self._config.overwrite and self._found():
                self.path = self._out / REPLACEMENT
                _clear(self.path)
                self.path.mkdir(exist_ok=True)
            for name in RUN_FILES:
                remove_partials(self.path / name)

    def take_over(self) -> None:
        """Put a finished replacement in the place of the earlier run.

        Its checkpoint moves last, so `--resume` completes a move that was cut short.
        """
        if self.path == self._out:
            return
        with self._writing(self._out):
            names = [name for name in _files(self.path) if name != _CHECKPOINT] + [_CHECKPOINT]
            _clear(self._out, but=names)
            for name in names:
                (self._out / name).parent.mkdir(exist_ok=True)
                put_in_place(self.path / name, self._out / name, overwrite=True)
            _clear(self.path)
        with suppress(OSError):
            self.path.rmdir()
        self.path = self._out

    def set_aside(self, *names: str) -> None:
        """Rename what has these names, to make room for the run's own."""
        for path in (self.path / name for name in names):
            if os.path.lexists(path):
                with self._writing(path):
                    kept = path.rename(unused(path.with_name(f"{path.stem}-earlier"), path.suffix))
                _log.warning(f"Kept the earlier {path.name} as {kept}.")

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def write_checkpoint(self, contents: dict[str, Any]) -> None:
        with self._writing(self.checkpoint):
            save_checkpoint(self.checkpoint, contents)

    def write_splats(self, splats: Splats) -> Path:
        with self._writing(self.path / "splats.ply") as path:
            if not path.exists():
                write_ply(path, splats)
        return path

    def write_cameras(self, dataset: Dataset, offset: np.ndarray) -> None:
        with self._writing(self.path / CAMERAS_FILE) as path:
            if not path.exists():
                write_cameras(self.path, [dataset.cameras[index] for index in dataset.train], offset)

    def write_model(self, dataset: Dataset, world_to_camera: Mapping[int, np.ndarray]) -> None:
        with self._writing(self.path / REFINED_MODEL) as path:
            if self.path != self._out and len(list(path.glob("*.bin"))) < len(_MODEL_FILES):
                write_posed_model(path, dataset, world_to_camera)  # `take_over` may have moved a part of it
            elif not path.exists():
                with tempfile.TemporaryDirectory(".partial", ".", self.path) as partial:
                    write_posed_model(Path(partial, REFINED_MODEL), dataset, world_to_camera)
                    Path(partial, REFINED_MODEL).rename(path)

    def update_json(self, name: str, table: Mapping[str, Any], changed: Iterable[str]) -> bool:
        """Write `table`, or into an existing file only its entries `changed`. Returns whether it wrote."""
        if stored := read_table(self.path / name):
            table = stored | json.loads(json.dumps({key: table[key] for key in changed}))
        else:
            self.set_aside(name)
        if table != stored:
            self._write_text(name, json.dumps(table, indent=2) + "\n")
        return table != stored

    def write_log(self, lines: Iterable[dict[str, Any]]) -> None:
        self._write_text("log.jsonl", "".join(json.dumps(line) + "\n" for line in lines))

    def _write_text(self, name: str, text: str) -> None:
        with self._writing(self.path / name) as path, atomic_write(path) as file:
            file.write(text.encode())

    def _found(self) -> list[str]:
        names = (*RUN_FILES, REFINED_MODEL, f"{REPLACEMENT}/{_CHECKPOINT}")
        return [name for name in names if os.path.lexists(self._out / name)]

    def _refuse_inside(self, dataset: Path) -> None:
        if Path(os.path.realpath(self._out)).is_relative_to(os.path.realpath(dataset)):
            raise InputError(
                f"--out {self._out} lies inside the dataset {dataset}, which is never written to. "
                "Choose a folder outside it."
            )

    def _refuse_erasing_inputs(self, dataset: Path, model: Path | None) -> None:
        if not self._config.overwrite:
            return
        folders = self._out, self._out / REPLACEMENT
        own = {os.path.realpath(f / name) for f in folders for name in ("", "splats.ply", REFINED_MODEL)}
        root = dataset.parent if dataset.is_file() else dataset
        with explaining_os_errors(root):
            models = [] if run_in(root) else all_models(root) if model is None else meanings_of(root, model)
        for name, path in ("--init", self._config.init), *(("--model", model) for model in models):
            if path is not None and os.path.realpath(path) in own:
                raise InputError(
                    f"--overwrite would erase {name} {path}, which belongs to the run in {self._out}. "
                    "Choose another --out."
                )

    def _claim(self) -> None:
        """Take the folder's lock, which the system frees when the process dies, however it dies."""
        if self._lock is not None:
            return
        lock = FileLock(self._out / _LOCK, timeout=0, thread_local=False)
        try:
            self._out.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another run is using {self._out}. Wait for it, stop it, or choose another --out."
            ) from error
        except OSError as error:
            raise InputError(f"Cannot use {self._out} as the run's folder: {error.strerror}.") from error
        self._lock = lock
        self._refuse_earlier_run()

    def _refuse_earlier_run(self) -> None:
        found = self._found()
        resumable = any(name.endswith(_CHECKPOINT) for name in found)
        if not found or self._config.overwrite or (self._config.resume and resumable):
            return
        advice = "Give --resume to continue it," if resumable else "It has no checkpoint to resume. Give"
        raise InputError(
            f"{self._out} already holds a run ({', '.join(found)}). "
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


def _files(folder: Path) -> list[str]:
    """Those that a run has written there."""
    logs = (f"{TENSORBOARD}/{log.name}" for log in (folder / TENSORBOARD).glob("events.out.tfevents.*"))
    return [name for name in (*RUN_FILES, *_MODEL_FILES, *logs) if os.path.lexists(folder / name)]


def _clear(folder: Path, but: Collection[str] = ()) -> None:
    for name in _files(folder):
        if name not in but:
            (folder / name).unlink()
    for name in REFINED_MODEL, TENSORBOARD:
        with suppress(OSError):
            (folder / name).rmdir()

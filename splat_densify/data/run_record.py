"""What a model was trained on: a run's config.json, and the mark in its splat files.

Whatever reads a run takes its dataset, split, size and masks from here. A photo counts as held out only if
one of the two records says so. Any other may have been trained on, by this run or by one before it.
"""

import base64
import hashlib
import json
import zlib
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from splat_densify.data.capture.colmap.finding import meanings_of
from splat_densify.data.dataset import Dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.splats import Splats
from splat_densify.data.splats.reading import splat_file
from splat_densify.data.wording import explaining_os_errors, printable
from splat_densify.errors import InputError
from splat_densify.stored.runs import held_out_photos

FOLDERS = ("model", "masks", "importance")
"""The options that are paths. A run stores those inside its dataset relative to it, so that it can move."""
REPLACEMENT = "replacement.partial"
"""The subfolder of a run in which `--overwrite` trains the next one."""
_RESULT = "splats.ply"
_Options = TypeVar("_Options", bound=DatasetOptions)


@dataclass(frozen=True)
class RunRecord:
    folder: Path
    config: dict[str, Any]

    def dataset(self) -> Path:
        if not (path := Path(self.config["dataset"])).exists():
            raise InputError(
                f"The run in {printable(self.folder)} was trained on {printable(path)}, which is not there. "
                "Give the dataset's present place as DATASET."
            )
        return path

    def options(self, dataset: Path, options: _Options, given: Collection[str]) -> _Options:
        """`options`, with the run's value in each field that `given` does not name."""
        names = [f.name for f in fields(DatasetOptions) if f.name not in given and f.name in self.config]
        values: dict[str, Any] = {
            n: self._place(n, dataset) if n in FOLDERS else self.config[n] for n in names
        }
        return replace(options, **values)

    def held_out(self) -> frozenset[str] | None:
        """The photos that neither the run nor one before it was trained on. None if that is not known."""
        return None if (names := held_out_photos(self.folder, read_table)) is None else frozenset(names)

    def _place(self, name: str, dataset: Path) -> Path | None:
        """Where the run's model or masks are for `dataset`, which may be its own, moved, or another one."""
        if (stored := self.config[name]) is None:
            return None
        place, own = Path(stored), Path(self.config["dataset"])
        if name == "model" and own.exists() and own.resolve() != dataset.resolve():
            has_it = (dataset / place).exists() or meanings_of(dataset, place)
            if place.is_absolute() or not has_it:
                return None  # another dataset has its own poses
        if found := next((root / place for root in (dataset, own) if (root / place).exists()), None):
            return found
        if name == "model" and not place.is_absolute():
            return place  # a name such as `1`, which the loader looks up
        raise InputError(
            f"The run in {printable(self.folder)} has --{name} {printable(stored)}, which is not there. "
            f"Give its present place as --{name}."
        )


def run_in(folder: Path) -> RunRecord | None:
    """None for anything but a run's folder. Other programs have a config.json too."""
    config = read_table(folder / "config.json")
    if not {"dataset", "strategy", "test_every"} <= config.keys():
        return None
    kinds: dict[str, Any] = {"dataset": str, "test_every": int, "max_size": int, "held_out": list | None}
    for key, kind in (kinds | dict.fromkeys((*FOLDERS, "init"), str | None)).items():
        if not isinstance(config.get(key), kind):
            raise InputError(
                f"{printable(folder / 'config.json')} is not as `train` writes it: its `{key}` is wrong."
            )
    return RunRecord(folder, config)


def run_of(path: Path, splats: Splats) -> RunRecord | None:
    """The run that `splats`, read from `path`, are the result of: its folder, or a file of it in there."""
    file = splat_file(path)
    if (run := run_in(file.parent)) is None:
        return None
    its_own = splats.split == run.config.get("split_mark") if splats.split else file.name == _RESULT
    return run if its_own else None


def dataset_of(path: Path, options: _Options, given: Collection[str]) -> tuple[Path, _Options]:
    """A run's folder stands for its dataset, read as it was then. Any other path is left as it is."""
    if (run := run_in(path)) is None:
        return path, options
    return run.dataset(), run.options(run.dataset(), options, given)


def split_mark(dataset: Dataset) -> str:
    """For `Splats.split`: says that the model has never been trained on the photos of `dataset.test`.

    It is a digest of all names and a compressed flag for each, so it stays short and gives no name away.
    """
    test = set(held_out_names(dataset))
    flags = bytes(name in test for name in _names(dataset))
    return f"{_digest(dataset)} {base64.b64encode(zlib.compress(flags, 9)).decode()}"


def unseen_photos(splats: Splats, dataset: Dataset, run: RunRecord | None = None) -> frozenset[str] | None:
    """The names of the photos that `splats` are known not to have been trained on. None if nothing is known.

    The mark tells only of a dataset with the same names. `run`, from `run_of`, tells of any.
    """
    digest, _, packed = splats.split.partition(" ")
    if digest == _digest(dataset):
        names = _names(dataset)
        try:
            flags = zlib.decompressobj().decompress(base64.b64decode(packed), len(names) + 1)
            return frozenset(name for name, flag in zip(names, flags, strict=True) if flag)
        except (ValueError, zlib.error):
            pass  # a damaged mark says nothing
    return None if run is None else run.held_out()


def holding_out(dataset: Dataset, names: Collection[str]) -> Dataset:
    """With these photos held out, and the others to train on, unless they lack their importance mask."""
    test = tuple(index for index, camera in enumerate(dataset.cameras) if camera.name in names)
    if test == dataset.test:
        return dataset
    masked = [index for index, view in enumerate(dataset.views) if view.importance is not None]
    train = sorted(set(masked or range(len(dataset.views))) - set(test))
    return replace(dataset, train=tuple(train), test=test, away=False)


def held_out_names(dataset: Dataset) -> list[str]:
    return [dataset.cameras[index].name for index in dataset.test]


def _names(dataset: Dataset) -> list[str]:
    """With the strays, so that a mark holds whether they were trained on or set aside."""
    return sorted([*(camera.name for camera in dataset.cameras), *dataset.strays])


def _digest(dataset: Dataset) -> str:
    return hashlib.sha256(ascii(_names(dataset)).encode()).hexdigest()[:12]


def read_table(path: Path) -> dict[str, Any]:
    """The JSON object in a file. Empty if there is no such file, or if it holds anything else."""
    with explaining_os_errors(path):
        try:
            table = json.loads(path.read_bytes()) if path.is_file() else {}
        except ValueError:
            return {}
    return table if isinstance(table, dict) else {}

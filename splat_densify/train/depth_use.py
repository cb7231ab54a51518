"""`--depth`: which maps a run trains on, and as what. Those of held-out photos are never read here."""

import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from splat_densify.data.dataset import Dataset
from splat_densify.data.depth import DepthMaps, Line, Misfit, find_maps, fit_relative, fit_unit
from splat_densify.data.wording import counted, explaining_os_errors, some_of
from splat_densify.errors import InputError
from splat_densify.train.frame import frame_of
from splat_densify.train.start.stereo import find_seeds

_ENOUGH_POINTS = 1500  # to test relative maps by
_MATCHED_SIZE = 320


@dataclass(frozen=True)
class DepthUse:
    """What a run's settings store of its depth maps, as a table. A new field needs a default that is off."""

    kind: Literal["metric", "relative"] | None = None  # None: the run trains on photos alone
    folder: str | None = None  # of `--depth`, relative to the dataset if it lies inside
    scale: float = 1.0
    along_rays: bool = False
    lines: dict[str, list[Any]] = field(default_factory=dict)  # of relative maps, by the photos' names
    left_out: tuple[str, ...] = ()  # the photos whose maps are not used
    fills_start: bool = False  # whether most photos have one, so that stereo has little to add
    checksum: int = 0
    note: str = ""

    def maps(self, dataset: Dataset) -> DepthMaps:
        """Those to train on."""
        if self.kind is None:
            return DepthMaps({})
        used = [index for index in dataset.train if dataset.cameras[index].name not in self.left_out]
        found = find_maps(dataset, None if self.folder is None else dataset.root / self.folder)
        lines = {i: Line(*self.lines[name]) for i in used if (name := dataset.cameras[i].name) in self.lines}
        return replace(found.only(used), scale=self.scale, along_rays=self.along_rays, lines=lines)

    def scored_folder(self, dataset: Dataset) -> Path | None:
        """Where the maps to score the run by are, unless they are the dataset's own."""
        return dataset.root / self.folder if self.folder is not None and self.kind == "metric" else None


def choose_depth(choice: str, kind: str | None, dataset: Dataset, device: torch.device) -> DepthUse:
    """Maps that do not fit are an error if they were asked for, and are otherwise left out with a note."""
    if choice == "off":
        return DepthUse()
    asked = choice != "auto" or kind is not None
    try:
        maps = find_maps(dataset, None if choice == "auto" else Path(choice)).only(dataset.train)
        if not maps.files and asked:
            raise InputError("No training photo has a depth map. Give their folder as --depth.")
        use = _fitted(dataset, maps, kind, device) if maps.files else DepthUse()
    except InputError as error:
        if asked:
            raise
        return DepthUse(note=f"Training without the dataset's depth maps. {error}")
    use = replace(use, folder=_place(choice, dataset))
    return replace(use, checksum=_checksum(use.maps(dataset)))


def resumed_depth(stored: Mapping[str, Any], given: Mapping[str, Any], dataset: Dataset) -> dict[str, Any]:
    """The stored use, with the maps where the `given` flags say that they are now."""
    use, choice = DepthUse(**stored), given.get("depth", "auto")
    other_kind = (given.get("depth_kind") or use.kind) != use.kind
    if other_kind or (choice != "auto" and (choice == "off") != (use.kind is None)):
        raise InputError(
            f"Cannot resume with another --depth or --depth-kind: the run has {use.kind or 'no'} depth maps. "
            "Leave these out, or start again with --overwrite."
        )
    use = replace(use, folder=_place(choice, dataset) or use.folder)
    if _checksum(use.maps(dataset)) != use.checksum:
        raise InputError(
            "The depth maps are not those that the run was trained on. Give the original ones as --depth, or "
            "start again with --overwrite."
        )
    return asdict(use) if stored else {}


def _fitted(dataset: Dataset, maps: DepthMaps, kind: str | None, device: torch.device) -> DepthUse:
    use, why = None, ""
    if kind != "relative":
        try:
            kept = fit_unit(dataset, maps)
            use = DepthUse("metric", scale=kept.scale, along_rays=kept.along_rays)
            why = "" if kept.scale == 1 else f" A metre in them is {kept.scale:.4g} of the dataset's units."
            why += " They hold distances from the camera." * kept.along_rays
        except Misfit as error:
            if kind == "metric":
                raise InputError(f"{error} If they are a network's, give --depth-kind relative.") from None
            why = f" {error} So each gets its own scale and shift."
    if use is None:
        kept = fit_relative(dataset, maps, _points(dataset, device))
        use = DepthUse(
            "relative", lines={dataset.cameras[i].name: list(line) for i, line in kept.lines.items()}
        )
    names = tuple(dataset.cameras[index].name for index in maps.files if index not in kept.files)
    note = f"Training on {counted(len(kept.files), f'{use.kind} depth map')}; --depth off prevents it.{why}"
    if names:
        note += f" Left out as unreadable, empty or not borne out by the scene: the maps of {some_of(names)}."
    return replace(use, left_out=names, fills_start=2 * len(kept.files) > len(dataset.train), note=note)


def _points(dataset: Dataset, device: torch.device) -> np.ndarray:
    """The dataset's, and more from matching the photos if those are few."""
    if len(dataset.points) >= _ENOUGH_POINTS:
        return dataset.points[:: len(dataset.points) // (10 * _ENOUGH_POINTS) + 1]
    small = dataset.with_max_size(min(dataset.max_size or _MATCHED_SIZE, _MATCHED_SIZE))
    frame = frame_of(dataset)
    seeds = find_seeds(small, frame, _ENOUGH_POINTS, 0, device, None)
    return np.vstack([dataset.points, seeds.points.numpy() * frame.unit + frame.center])


def _place(choice: str, dataset: Dataset) -> str | None:
    if choice in ("auto", "off"):
        return None
    folder, root = Path(choice).resolve(), dataset.root.resolve()
    return folder.relative_to(root).as_posix() if folder.is_relative_to(root) else str(folder)


def _checksum(maps: DepthMaps) -> int:
    total = 0
    for file in maps.files.values():
        with explaining_os_errors(file.path):
            total = zlib.crc32(file.path.read_bytes(), total)
    return total

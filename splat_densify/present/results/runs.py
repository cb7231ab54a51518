"""Finding finished runs, reading their figures, and telling which of them are of one scene."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from splat_densify.data.wording import counted, explaining_os_errors, printable, some_of
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

_log = logging.getLogger(__name__)
_VAGUE = ("dataset", "data", "colmap")  # names of folders that say nothing of their scene
_NUMBER, _ABSENT = (int, float), type(None)
_FIELDS: dict[str, dict[str, tuple[type, ...]]] = {
    "config.json": {"dataset": (str,), "strategy": (str,), "seed": (int,), "fingerprint": (str, _ABSENT)},
    "metrics.json": {
        **dict.fromkeys(("gaussians", "steps", "max_size", "ply_bytes", "train_seconds"), _NUMBER),
        **dict.fromkeys(("psnr", "ssim", "lpips", "compile_seconds"), (*_NUMBER, _ABSENT)),
        "photos": (dict,),
    },
}


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run's config.json and metrics.json."""

    folder: Path
    config: dict[str, Any]
    metrics: dict[str, Any]
    scene: str = ""


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Each path is a run, one of its files, or a folder with runs at any depth. No run comes twice."""
    folders = {folder.resolve(): folder for path in paths for folder in _folders(path)}
    runs = [Run(f, _read(f / "config.json"), _read(f / "metrics.json")) for f in folders.values()]
    scenes = _scene_names(runs)
    return [replace(run, scene=scenes[run.config["dataset"]]) for run in runs]


def _folders(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{printable(path)} does not exist.")
    if path.is_file() and not path.with_name("config.json").exists():
        raise InputError(
            f"{printable(path)} is no part of a run. Give the folders that `train` wrote; `eval` scores a "
            "splat file from elsewhere."
        )
    with explaining_os_errors(path):
        found = list(_runs_under(path.parent if path.is_file() else path, set()))
    finished = [folder for folder in found if (folder / "metrics.json").exists()]
    unfinished = [str(folder) for folder in found if folder not in finished]
    if not finished:
        advice = (
            f"Finish {some_of(unfinished)} with `train --resume`." if found else "Give the --out of `train`."
        )
        raise InputError(
            f"{printable(path)} holds no finished run, with config.json and metrics.json. {advice}"
        )
    if unfinished:
        _log.warning(f"Left out {counted(len(unfinished), 'unfinished run')}: {some_of(unfinished)}.")
    return finished


def _runs_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links to folders are followed, each once."""
    seen.add(folder.resolve())
    if (folder / "config.json").is_file() and any(
        (folder / name).is_file() for name in ("metrics.json", "checkpoint.pt")
    ):
        yield folder
        return
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not child.name.startswith(".") and child.resolve() not in seen:
            yield from _runs_under(child, seen)


def _read(path: Path) -> dict[str, Any]:
    refuse_lfs_pointer(path)
    try:
        with explaining_os_errors(path):
            table = json.loads(path.read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{printable(path)} is not valid JSON: {error}.") from None
    for key, kinds in _FIELDS[path.name].items():
        value = table.get(key) if isinstance(table, dict) else None
        if not isinstance(value, kinds) or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(
                f"{printable(path)} is not as `train` writes it: its `{key}` is missing or wrong."
            )
    return table


def _scene_names(runs: Sequence[Run]) -> dict[str, str]:
    """For each dataset's path, the shortest end of a path that tells its scene from the others.

    Datasets with one fingerprint are one scene, so that runs from several machines meet.
    """
    home = {run.config["dataset"]: run.config["dataset"] for run in runs}
    first_with: dict[str, str] = {}
    for run in runs:
        if fingerprint := run.config.get("fingerprint"):
            path = run.config["dataset"]
            kept, merged = home[first_with.setdefault(fingerprint, path)], home[path]
            home = {path: kept if place == merged else place for path, place in home.items()}
    parts = {place: re.split(r"[/\\]", place) for place in home.values()}
    names: dict[str, str] = {}
    for depth in range(1, max(map(len, parts.values())) + 1):
        ends = {place: "/".join(words[-depth:]) for place, words in parts.items()}
        uses = Counter(ends.values())
        names = {place: end for place, end in ends.items() if uses[end] == 1 and end not in _VAGUE} | names
    return {path: names.get(place, place) for path, place in home.items()}

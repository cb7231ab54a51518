"""Finding finished runs, reading their figures, and telling which of them are of one scene."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from splat_densify.data.wording import counted, explaining_os_errors, printable, some_of
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

_log = logging.getLogger(__name__)
_VAGUE = ("dataset", "data", "colmap")  # names of folders that say nothing of their scene
_NUMBER, _ABSENT = (int, float), type(None)
_Fields = dict[str, tuple[type, ...]]
_SCENE: _Fields = {"dataset": (str,), "fingerprint": (str, _ABSENT)}
_SCORES: _Fields = {
    **dict.fromkeys(("gaussians", "max_size", "ply_bytes", "held_out"), _NUMBER),
    **dict.fromkeys(("psnr", "psnr_corrected", "ssim", "lpips"), (*_NUMBER, _ABSENT)),
    "photos": (dict,),
}
_CONFIG: _Fields = _SCENE | {"strategy": (str,), "seed": (int,)}
_METRICS: _Fields = _SCORES | {
    "steps": _NUMBER,
    "train_seconds": _NUMBER,
    "compile_seconds": (*_NUMBER, _ABSENT),
}
_PARTS = (
    *("config.json", "metrics.json", "cameras.json"),
    *("splats.ply", "checkpoint.pt", "report.html", "log.jsonl"),
)


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run's config.json and metrics.json, or the same for a model that was trained elsewhere."""

    folder: Path
    """For a model from elsewhere, its file."""
    config: dict[str, Any]
    metrics: dict[str, Any]
    scene: str = ""
    ours: bool = True
    """False for a model from elsewhere. Its file's name stands for its strategy, and it has no settings."""


def read_runs(
    paths: Sequence[Path], score: Callable[[Path, Sequence[Run]], dict[str, Any]] | None = None
) -> list[Run]:
    """Each path is a run, one of its files, a folder with runs at any depth, or a file of `eval --json`.

    Any other file goes to `score` with the runs, and that gives what `eval` would. Nothing comes twice.
    """
    places = {place.resolve(): place for path in paths for place in _places(path)}.values()
    runs = {place: _run(place) for place in places if place.is_dir()}
    ours = _with_scenes(list(runs.values()))
    for file in (place for place in places if place not in runs):
        scores = _json(file) if score is None or file.suffix.lower() == ".json" else score(file, ours)
        scene = _checked(scores, _SCORES | {"scored_on": (dict,)}, file, "eval --json")["scored_on"]
        config = _checked(scene, _SCENE, file, "eval --json") | {"strategy": _row_name(file)}
        runs[file] = Run(file, config, scores, ours=False)
    return _with_scenes([runs[place] for place in places])


def _row_name(file: Path) -> str:
    """A splat file's ending stays, unless it is the usual one, so that two formats get two rows."""
    return file.stem if file.suffix.lower() in (".json", ".ply") else file.name


def _run(folder: Path) -> Run:
    from splat_densify.data.run_record import RunRecord  # it loads NumPy, which `--help` does without

    config = _checked(_json(folder / "config.json"), _CONFIG, folder / "config.json", "train")
    metrics = _checked(_json(folder / "metrics.json"), _METRICS, folder / "metrics.json", "train")
    if config.get("init"):
        metrics["held_out"] = len(metrics["photos"].keys() & (RunRecord(folder, config).held_out() or ()))
    return Run(folder, config, metrics)


def _with_scenes(runs: Sequence[Run]) -> list[Run]:
    scenes = _scene_names(runs)
    return [replace(run, scene=scenes[run.config["dataset"]]) for run in runs]


def _places(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{printable(path)} does not exist.")
    if path.is_file() and not (path.name in _PARTS and _is_run(path.parent)):
        return [path]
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


def _is_run(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(
        (folder / name).is_file() for name in ("metrics.json", "checkpoint.pt")
    )


def _runs_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links to folders are followed, each once."""
    seen.add(folder.resolve())
    if _is_run(folder):
        yield folder
        return
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not child.name.startswith(".") and child.resolve() not in seen:
            yield from _runs_under(child, seen)


def _json(path: Path) -> Any:
    refuse_lfs_pointer(path)
    try:
        with explaining_os_errors(path):
            return json.loads(path.read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{printable(path)} is not valid JSON: {error}.") from None


def _checked(table: Any, fields: _Fields, path: Path, command: str) -> dict[str, Any]:
    for key, kinds in fields.items():
        value = table.get(key) if isinstance(table, dict) else None
        if not isinstance(value, kinds) or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(
                f"{printable(path)} is not as `{command}` writes it: its `{key}` is missing or wrong."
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
    for depth in range(1, max(map(len, parts.values()), default=0) + 1):
        ends = {place: "/".join(words[-depth:]) for place, words in parts.items()}
        uses = Counter(ends.values())
        names = {place: end for place, end in ends.items() if uses[end] == 1 and end not in _VAGUE} | names
    return {path: names.get(place, place) for path, place in home.items()}

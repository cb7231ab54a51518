"""Sorting runs into the rows of a table: runs share a row if they differ only in seed and scene."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Any

from splat_densify.present.results.runs import Run

# These never depend on the scene, so any difference starts a new row. One that implies others comes first.
_CHOICES = (
    *("version", "score", "scaler", "alpha", "split", "recycle", "optimizer", "schedule", "opacity_head"),
    *("views_per_step", "aggregator", "sh_degree", "sh_keep", "refine_poses"),
)
# Any other setting may have been chosen to suit the scene, and counts only between runs of one scene.
_SIZES = ("steps", "budget", "max_size")
_PATHS = ("init", "masks", "importance")  # they differ from run to run, so only their presence counts
_NOT_SETTINGS = (
    *("dataset", "fingerprint", "model", "skip_missing", "as_is", "downscale", "exposure_spread"),
    *("seed", "save_every", "device", "ranks", "lpips", "split_mark", "held_out"),
)


@dataclass(frozen=True)
class Row:
    method: str
    """The strategy, and the settings that tell this row from the others."""
    runs: tuple[Run, ...]

    @property
    def scenes(self) -> dict[str, list[Run]]:
        return grouped(self.runs, lambda run: run.scene)

    def mean(self, key: str) -> float | None:
        """Over seeds and then over scenes, so that each scene counts once. None if a run lacks the figure."""
        if any(run.metrics.get(key) is None for run in self.runs):
            return None
        return fmean(fmean(run.metrics[key] for run in runs) for runs in self.scenes.values())

    def spread(self, key: str) -> float | None:
        """The standard deviation between seeds, pooled over the scenes. None unless each has two."""
        if self.mean(key) is None or any(len(runs) < 2 for runs in self.scenes.values()):
            return None
        return math.sqrt(fmean(variance(run.metrics[key] for run in runs) for runs in self.scenes.values()))


def grouped(runs: Iterable[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def rows_of(runs: Sequence[Run]) -> list[Row]:
    """In the order in which the runs were given."""
    settings = {run: _settings(run.config) for run in runs}
    rows = [
        Row(" ".join([group[0].config["strategy"], *words]), tuple(members))
        for group in grouped(runs, lambda run: f"{run.ours} {run.config['strategy']}").values()
        for words, members in _divided(group, settings)
    ]
    return sorted(rows, key=lambda row: runs.index(row.runs[0]))


def _settings(config: dict[str, Any]) -> dict[str, str]:
    """Each setting as text. Those in tables, such as [tuning], come last, since they follow from flags."""
    config = config | {"depth_maps": config.get("depth_maps", {}).get("kind") or "off"}
    flags = {name: value for name, value in config.items() if not isinstance(value, dict)}
    flags |= {name: bool(config.get(name)) for name in _PATHS}
    for table in (value for value in config.values() if isinstance(value, dict)):
        flags |= {name: value for name, value in table.items() if name not in flags}
    return {name: _text(value) for name, value in flags.items() if name not in _NOT_SETTINGS}


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"  # machines round the last digits of a derived rate differently
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _divided(runs: list[Run], settings: dict[Run, dict[str, str]]) -> list[tuple[list[str], list[Run]]]:
    """Divide by the first setting that differs, and each part again. Gives each row's words and runs."""
    scenes = list(grouped(runs, lambda run: run.scene).values())
    for name in dict.fromkeys([*_CHOICES, *_SIZES, *(name for run in runs for name in settings[run])]):
        values = {run: settings[run].get(name, "null") for run in runs}
        if any(len({values[run] for run in group}) > 1 for group in ([runs] if name in _CHOICES else scenes)):
            parts = {
                value: _divided(part, settings) for value, part in grouped(runs, values.__getitem__).items()
            }
            most, second, *_ = sorted(map(len, parts.values()), reverse=True)
            # The value that most rows share goes unsaid, or an ablation's baseline would list every setting.
            return [
                (words if len(rows) == most > second else [f"{name}={value}", *words], members)
                for value, rows in parts.items()
                for words, members in rows
            ]
    return [([], runs)]

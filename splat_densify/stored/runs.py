"""A finished run's config.json and metrics.json."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def held_out_photos(folder: Path, read: Callable[[Path], dict[str, Any]]) -> list[str] | None:
    """The `held_out` of a run's config.json, which `read` gives as a table, or as an empty one if it is gone.

    Up to 0.3.0 there was no such entry. A run's scores name the photos that it left out itself, and a run
    from `--init` did not ask which of them its start had seen. None: that can no longer be found out.
    """
    config, metrics = read(folder / "config.json"), folder / "metrics.json"
    if "held_out" in config:
        return config["held_out"]
    if "test_every" not in config or not isinstance(scored := read(metrics).get("photos"), dict):
        return None
    if not config.get("init"):
        return list(scored)
    init = Path(config["init"])
    start = init if init.name == "splats.ply" else init / "splats.ply"
    if not start.exists() or start.stat().st_mtime >= metrics.stat().st_mtime:
        return None  # it is gone, or another run has taken its place
    before = held_out_photos(start.parent, read)
    return None if before is None else sorted(scored.keys() & before)

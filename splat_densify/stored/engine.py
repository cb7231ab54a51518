"""The engine's state: in the optimisers of a host under `Method`, and in the "trainer" of a checkpoint."""

from typing import Any

import torch
from torch import Tensor

from splat_densify.errors import InputError

OPTIMIZER_FORMAT = 3
"""Of `state_dict()["method"]`. Format 1 has no number, no extent and no rates, and one mean for all rows.
Format 2 does not count the gradients in its pool."""

_PARTS = "exposure", "poses"


def upgrade_optimizer(saved: dict[str, Any], name: str, extent: float) -> dict[str, Any]:
    """The `state_dict` of a host's optimiser of `name`, in today's format. `saved` is not changed.

    `extent` is the scene's, as measured today, and stands in where none was saved.
    """
    ours, (group,) = saved["method"], saved["param_groups"]
    if (number := ours.get("format", 1)) > OPTIMIZER_FORMAT:
        raise InputError(
            f"The saved optimiser of {name!r} has format {number}, and this version reads up to "
            f"{OPTIMIZER_FORMAT}. Upgrade splat-densify to resume it."
        )
    states = {index: dict(state) for index, state in saved["state"].items()}
    if number < 2:
        if states and (mean := ours["average"]["means"].get(name)) is not None:
            states[0] |= _row_means(mean.clone(), ours["average"]["count"])
        group = group | {"rate_factor": 1.0}
        rates = {"by_hand": 1.0, "written": group["lr"], "unlowered": group["lr"]}
        ours = ours | {"done": ours["schedule"]["last_epoch"], "extent": extent, "rates": rates}
    if number < 3:
        waiting = any("pooled_gradient" in state for state in states.values())
        ours = ours | {"waiting": int(waiting), "moves": 1}
    return {"state": states, "param_groups": [group], "method": ours}


def upgrade_trainer(old: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """From format 1 of checkpoints, where the head, the schedules, the pool and the mean stood apart."""
    params, average, waiting = old["params"], old["average"], old.get("waiting") or {}
    optimizers = {name: old["optimizers"][name] for name in params}
    means, tuning = dict(average["means"]), settings["tuning"]
    engine = {
        "done": old["updates_done"],
        "extent": min(max(old["frame"]["radius"], tuning["extent_min"]), tuning["extent_max"]),
        "waiting": 0,
        "moves": waiting.get("number", 0) + 1,
    }
    scale = old["head"]["scale"] if "head" in old else 1.0
    if "head" in old:
        engine |= {"head": old["head"], "head_optimizer": old["optimizers"]["head"]}
        params = params | {"opacities": params["opacities"] * scale}
        if "head" in means:
            means["opacities"] = means["opacities"] * means["head"]

    states = {name: optimizer["state"].setdefault(0, {}) for name, optimizer in optimizers.items()}
    for name in states.keys() & means.keys():
        if states[name] or settings["optimizer"] != "adam":  # Adam takes any entry for a state that has begun
            states[name] |= _row_means(means[name], average["count"])
    if waiting:
        states["means"]["last_move"] = waiting["last"] + 1
    if waiting and bool((seen := waiting["seen"]).any()):
        engine["waiting"] = max(round(float(seen.max()) / settings["views_per_step"]), 1)
        states["means"]["pooled_seen"] = seen
        for name, rows in waiting["grads"].items():
            states[name]["pooled_gradient"] = torch.zeros_like(params[name])
            states[name]["pooled_gradient"][seen > 0] = rows / scale if name == "opacities" else rows

    modules = {name: _part(old[name], old["optimizers"][name]) for name in _PARTS if name in old}
    parts = {
        "modules": modules,
        "waiting": {name: torch.zeros_like(module["values"]) for name, module in modules.items()},
        "average": {"count": average["count"], "means": {n: means[n] for n in modules if n in means}},
    }
    kept = {key: old[key] for key in ("frame", "densifier")}
    return kept | {"params": params, "optimizers": optimizers, "engine": engine, "parts": parts}


def _row_means(mean: Tensor, count: int) -> dict[str, Tensor]:
    return {"tail_mean": mean, "tail_count": mean.new_full(mean.shape[:1], count)}


def _part(module: dict[str, Tensor], optimizer: dict[str, Any]) -> dict[str, Tensor]:
    zeros = {
        "square_avg": torch.zeros_like(module["values"]),
        "weight": torch.zeros_like(module["values"][:, :1]),
    }
    return dict(module) | zeros | optimizer["state"].get(0, {})

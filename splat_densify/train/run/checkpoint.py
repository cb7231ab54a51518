"""The checkpoint file: plain values and tensors under a format number, loaded without running any code."""

import errno
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from splat_densify.files import atomic_write, refuse_lfs_pointer
from splat_densify.kernels.upstream import DefaultStrategy
from splat_densify.stored.checkpoints import (
    FORMAT,
    IF_DAMAGED,
    NewerCheckpoint,
    setting_groups,
    upgrade_checkpoint,
)
from splat_densify.train.memory import is_out_of_memory
from splat_densify.train.settings import Settings, stored_strategy_fields
from splat_densify.train.settings.tuning import Tuning

# The entries that every checkpoint has, with their types.
_OUTLINE: dict[str, Any] = {
    "plan": {"fingerprint": str, "options": dict, "settings": dict, "save_every": int | None},
    "journal": {"history": list},
    "trainer": {
        "engine": {"done": int},
        "frame": dict.fromkeys(("center", "unit", "radius"), object),
        "params": dict.fromkeys(("means", "scales", "quats", "opacities", "sh0", "shN"), torch.Tensor),
    },
}


def save_checkpoint(path: Path, contents: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        try:
            torch.save({"format": FORMAT, **contents}, file)
        except RuntimeError as error:
            # Torch's zip writer answers a failed write with an error of its own, which hides the cause.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def load_checkpoint(path: Path) -> dict[str, Any]:
    """The contents, checked, on the CPU and in this version's format. Only here can a file be "damaged"."""
    refuse_lfs_pointer(path)
    try:
        with path.open("rb") as file:
            with zipfile.ZipFile(file) as archive:  # torch.load does not verify the checksums that it wrote
                if (member := archive.testzip()) is not None:
                    raise ValueError(f"wrong checksum in {member}")
            file.seek(0)
            contents = torch.load(file, map_location="cpu", weights_only=True)
        _check_outline(contents, {"format": int})
        upgrade_checkpoint(contents)
        _check_outline(contents, _OUTLINE)
        _check_settings(contents["plan"])
    except NewerCheckpoint as error:
        raise InputError(
            f"The checkpoint {path} has {error}. Upgrade splat-densify and gsplat to resume it."
        ) from None
    except Exception as error:
        if is_out_of_memory(error):
            raise
        # EINVAL comes from seeking to a damaged offset. Other numbers are faults of the system, not the file.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
        detail = str(error).strip().partition("\n")[0][:100]
        raise InputError(
            f"The checkpoint {path} is damaged, or not one of ours ({type(error).__name__}: {detail}). "
            f"{IF_DAMAGED}"
        ) from error
    return contents


def _check_settings(plan: dict[str, Any]) -> None:
    """A missing setting is an error, and never takes today's default."""
    known = {
        "options": _names(DatasetOptions) - {"max_size"} | {"downscale"},  # `max_size` is in the settings
        "settings": _names(Settings),
        "tuning": _names(Tuning),
        "strategy_fields": set(stored_strategy_fields()),
    }
    for group, stored in setting_groups(plan).items():
        if unknown := sorted(stored.keys() - known[group]):
            raise NewerCheckpoint(f"settings that this version does not know: {', '.join(unknown)}")
        # Which fields the strategy inherits depends on the installed gsplat, whose history is not ours.
        inherited = _names(DefaultStrategy) if group == "strategy_fields" else set()
        if missing := sorted(known[group] - inherited - stored.keys()):
            raise KeyError(", ".join(missing))


def _names(cls: type) -> set[str]:
    return {field.name for field in fields(cls)}


def _check_outline(value: Any, outline: Any, name: str = "it") -> None:
    if not isinstance(value, dict if isinstance(outline, dict) else outline):
        raise TypeError(f"{name} is of type {type(value).__name__}")
    if isinstance(outline, dict):
        for key, inner in outline.items():
            _check_outline(value[key], inner, key)

"""What the ranks of a run must have in common before they start: the kind of device, and the flags."""

from dataclasses import fields
from typing import Any

import torch

from splat_densify.errors import InputError
from splat_densify.train.config import DeviceName, TrainConfig, flag
from splat_densify.train.ranks.group import Ranks
from splat_densify.values import field_name

# Paths may differ between machines, and the dataset's fingerprint checks what they lead to.
_PATHS = ("dataset", "out", "recipe", "model", "masks", "importance", "lpips_weights")
# The device is agreed separately, and only the first rank acts on --resume and --overwrite.
_NOT_COMPARED = (*_PATHS, "device", "resume", "overwrite", "explicit", "tuning")


def agree_on_device(
    asked: DeviceName, device: torch.device, reason: str, ranks: Ranks
) -> tuple[torch.device, str]:
    """This rank's choice and its reason, unless it is a GPU and another rank has none: then the CPU."""
    names, kinds, reasons = zip(*ranks.share((asked, device.type, reason)), strict=True)
    if len(set(kinds)) == 1:
        return device, reason
    without = kinds.index("cpu")
    cause = f'rank {without} reports: "{reasons[without]}"'
    if "cuda" in names:
        raise InputError(
            f"Rank {names.index('cuda')} has --device cuda, but {cause} Give every rank the same --device."
        )
    return torch.device("cpu"), f"Using the CPU on every rank, because {cause}"


def refuse_other_flags(config: TrainConfig, ranks: Ranks) -> None:
    """Ranks with different flags would exchange messages that do not match, or train different runs."""
    own = {flag(f.name): getattr(config, f.name) for f in fields(config) if f.name not in _NOT_COMPARED}
    own |= {f"[tuning] {field_name(name)}": value for name, value in config.tuning.items()}
    first, *others = ranks.share(own)
    for index, other in enumerate(others, 1):
        differences = [
            f"{name} is {_shown(first.get(name))} on rank 0 and {_shown(other.get(name))} on rank {index}"
            for name in first | other
            if first.get(name) != other.get(name)
        ]
        if differences:
            raise InputError(
                f"The ranks have different settings: {'; '.join(differences)}. "
                "Give every machine the same flags and recipe."
            )


def _shown(value: Any) -> str:
    return "not given" if value is None else str(value)

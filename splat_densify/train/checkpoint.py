"""The checkpoint file: plain values and tensors under a format number, loaded without running any code."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from splat_densify.errors import InputError
from splat_densify.files import atomic_write
from splat_densify.train.memory import is_out_of_memory
from splat_densify.train.upgrade import FORMAT, NewerCheckpoint, upgrade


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
    with reading(path):
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify the checksums that it wrote
            if (member := archive.testzip()) is not None:
                raise ValueError(f"wrong checksum in {member}")
        contents = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(contents, dict):
            raise TypeError(f"it holds a {type(contents).__name__}")
        upgrade(contents)
    return contents


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Within this block, which uses the contents of a checkpoint, any failure means that it is damaged."""
    try:
        yield
    except NewerCheckpoint as error:
        raise InputError(
            f"The checkpoint {path} has {error}. Upgrade splat-densify and gsplat to resume it."
        ) from None
    except PermissionError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        detail = str(error).strip().partition("\n")[0][:100]
        raise InputError(
            f"The checkpoint {path} is damaged, or not one of ours ({type(error).__name__}: {detail}). "
            "Restore it from a copy, or start again with --overwrite."
        ) from error

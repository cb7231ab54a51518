"""The pretend GPU's memory: host storages that carry a mark. Views share a storage, and so its mark."""

from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
_MARK = "on_pretend_gpu"


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def on_gpu(tensor: Tensor) -> bool:
    """Unlike `tensor.is_cuda`, this also answers in a backward pass and under a dispatch mode."""
    return getattr(_storage(tensor), _MARK, False)


def mark(value: T) -> T:
    """Declare every tensor in `value` to be on the GPU, without copying."""
    for tensor in tensors_in(value):
        setattr(_storage(tensor), _MARK, True)
    return value


def restore(storage: Any, location: str) -> Any:
    """For `torch.load`: the storage on the GPU, or None if it is to go elsewhere."""
    if not location.startswith("cuda"):
        return None
    setattr(storage, _MARK, True)
    return storage


def _storage(tensor: Tensor) -> torch.UntypedStorage:
    with torch._C.DisableTorchFunction():
        if not tensor.is_sparse:
            return tensor.untyped_storage()
        with torch._C._DisableTorchDispatch():
            return tensor._values().untyped_storage()

"""Handing tensors to the kernels, which take contiguous NumPy arrays."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_LINE = 16  # values in a cache line
_FRESH_PAGES = 2**23  # values; from 32 MiB on, malloc maps new pages for every array
_TORCH_TYPES: dict[type, torch.dtype] = {
    np.float32: torch.float32,
    np.int32: torch.int32,
    np.int64: torch.int64,
    np.uint8: torch.uint8,
}
_SIZES = {kind: np.dtype(kind).itemsize for kind in _TORCH_TYPES}

Allocate = Callable[..., np.ndarray]  # like `empty`


def as_array(tensor: Tensor) -> np.ndarray:
    """The tensor's memory, or a contiguous copy if it has gaps."""
    return np.ascontiguousarray(tensor.detach().numpy())


def empty(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """An uninitialised array that starts on a cache line, as torch's memory does and NumPy's does not."""
    size = math.prod(shape)
    if size >= _FRESH_PAGES:  # NumPy asks for huge pages, which the system hands out far faster
        block: np.ndarray = np.empty(size + _LINE, dtype)
        start = -block.ctypes.data // block.itemsize % _LINE
        return block[start : start + size].reshape(shape)
    return torch.empty(shape, dtype=_TORCH_TYPES[dtype], device="cpu").numpy()


class Arena:
    """`empty` for work that repeats: after `clear`, the same memory is handed out again.

    Fresh pages cost more than the kernels that fill them, and threads have to queue for them.
    """

    def __init__(self) -> None:
        self._memory, self._used = empty(0).view(np.uint8), 0

    def clear(self) -> None:
        if self._used > len(self._memory):
            self._memory = empty(self._used // 3).view(np.uint8)  # a third to spare
        self._used = 0

    def __call__(self, *shape: int, dtype: type = np.float32) -> np.ndarray:
        start, size = self._used, math.prod(shape) * _SIZES[dtype]
        self._used += -(-size // 64) * 64
        if self._used > len(self._memory):
            return empty(*shape, dtype=dtype)
        return np.ndarray(shape, dtype, self._memory, start)

"""Cameras and photos as tensors, in the order that training visits them."""

from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.dataset import Dataset
from splat_densify.train.frame import Frame

_RESIDENT_PIXELS = 100_000_000
_AHEAD = 4


@dataclass(frozen=True)
class View:
    """One camera with its photo. The photo's fields are those of `Photo`."""

    viewmat: Tensor  # [1, 4, 4]
    K: Tensor  # [1, 3, 3]
    rgb: Tensor
    valid: Tensor | None
    alpha: Tensor | None
    importance: Tensor | None

    def to(self, device: torch.device) -> "View":
        """From pinned memory, this copy does not make the host wait."""
        return self._with(lambda tensor: tensor.to(device, non_blocking=True))

    def pinned(self) -> "View":
        return self._with(lambda tensor: tensor.pin_memory())

    def _with(self, change: Callable[[Tensor], Tensor]) -> "View":
        return replace(self, **{name: change(t) for name, t in vars(self).items() if t is not None})


def load_view(dataset: Dataset, frame: Frame, index: int) -> View:
    """Camera `index` and its photo, on the host."""
    camera, photo = dataset.cameras[index], dataset.photo(index)

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))

    return View(
        tensor(frame.viewmat(camera)[None].astype(np.float32)),
        tensor(camera.K[None].astype(np.float32)),
        tensor(photo.rgb),
        *(None if mask is None else tensor(mask) for mask in (photo.valid, photo.alpha, photo.importance)),
    )


def camera_at(step: int, cameras: tuple[int, ...], seed: int) -> int:
    """The camera of a step. Each pass shuffles anew, and only by seed and pass: there is no state to save."""
    epoch, position = divmod(step, len(cameras))
    return cameras[_shuffled(len(cameras), seed, epoch)[position]]


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> list[int]:
    return np.random.RandomState([seed, epoch]).permutation(count).tolist()  # a stream that NumPy keeps fixed


class ViewFeed:
    """Gives the view of any step, in bounded memory.

    A small dataset is decoded once and kept. A larger one is read a few steps ahead on other threads.
    `stride` is the distance to the step that will probably be asked for next.
    """

    def __init__(self, dataset: Dataset, frame: Frame, seed: int, device: torch.device, stride: int = 1):
        self._dataset, self._frame, self._seed = dataset, frame, seed
        self._device, self._stride = device, stride
        pixels = sum(dataset.cameras[i].width * dataset.cameras[i].height for i in dataset.train)
        self._resident = pixels <= _RESIDENT_PIXELS
        self._pool = ThreadPoolExecutor(2, thread_name_prefix="splat-densify-photos")
        self._views: OrderedDict[int, Future[View]] = OrderedDict()

    def preload(self, steps: range) -> None:
        """Decode now what `steps` will need, if it can be kept."""
        if self._resident:
            for future in [self._request(step) for step in steps[: 2 * len(self._dataset.train)]]:
                future.result()

    def __getitem__(self, step: int) -> View:
        future = self._request(step)
        if not self._resident:
            for ahead in range(1, _AHEAD + 1):
                self._request(step + ahead * self._stride)
            while len(self._views) > _AHEAD + 1:
                self._views.popitem(last=False)
        view = future.result()
        return view if self._device.type == "cpu" else view.to(self._device)

    def read(self, index: int) -> View:
        """Camera `index` and its photo, on the host. It is called on other threads."""
        return load_view(self._dataset, self._frame, index)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _request(self, step: int) -> "Future[View]":
        index = camera_at(step, self._dataset.train, self._seed)
        if index not in self._views:
            self._views[index] = self._pool.submit(self._load, index)
        self._views.move_to_end(index)
        return self._views[index]

    def _load(self, index: int) -> View:
        if self._device.type != "cuda":
            return self.read(index)
        torch.cuda.set_device(self._device)  # or this thread would pin through the first GPU
        return self.read(index).pinned()

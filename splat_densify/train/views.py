"""Cameras and photos as tensors, in the order that training visits them."""

import math
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.dataset import Camera, Dataset
from splat_densify.data.depth import DepthMaps
from splat_densify.method import Stride
from splat_densify.train.config.background import Color, empty_pixels
from splat_densify.train.frame import Frame
from splat_densify.train.order import ViewOrder

_RESIDENT_PIXELS = 100_000_000
_AHEAD = 4
CLASSIC_BLUR = 0.3  # the variance, in square pixels, that is added to each projected Gaussian


@dataclass(frozen=True)
class View:
    """One camera with its photo: `rgb` is uint8 [H, W, 3], and `valid` marks the pixels that count."""

    viewmat: Tensor  # [1, 4, 4]
    K: Tensor  # [1, 3, 3]
    rgb: Tensor
    valid: Tensor | None
    alpha: Tensor | None
    importance: Tensor | None
    index: int = -1  # in the dataset's cameras
    background: Tensor | None = None  # [1, 3], the colour of an empty pixel; None: black
    empty: Tensor | None = None  # bool [H, W]: where a photo without alpha shows a plain background
    depth: Tensor | None = None  # float32 [H, W]: the photo's depth map in local units; 0 where unknown
    blur: float = CLASSIC_BLUR  # `eps2d`

    @property
    def width(self) -> int:
        return self.rgb.shape[1]

    @property
    def height(self) -> int:
        return self.rgb.shape[0]

    def strided(self, stride: Stride) -> "View":
        """With only the pixels of `stride`, and the `K` and `blur` that draw those."""
        if stride.step == 1:
            return self
        maps: dict[str, Any] = {
            name: values[stride.rows, stride.columns].contiguous()
            for name, values in vars(self).items()
            if isinstance(values, Tensor) and name not in ("viewmat", "K", "background")
        }
        return replace(self, K=stride.intrinsics(self.K), blur=stride.blur(self.blur), **maps)

    def to(self, device: torch.device) -> "View":
        """From pinned memory, this copy does not make the host wait."""
        return self._with(lambda tensor: tensor.to(device, non_blocking=True))

    def pinned(self) -> "View":
        return self._with(lambda tensor: tensor.pin_memory())

    def _with(self, change: Callable[[Tensor], Tensor]) -> "View":
        changed: dict[str, Any] = {name: change(t) for name, t in vars(self).items() if isinstance(t, Tensor)}
        return replace(self, **changed)


def load_view(
    dataset: Dataset, frame: Frame, index: int, background: Color | None = None, maps: DepthMaps | None = None
) -> View:
    """Camera `index` and its photo, on the host. A photo with alpha is put in front of `background`."""
    camera, photo = dataset.cameras[index], dataset.photo(index)
    rgb, color = (
        photo.rgb,
        np.array([background], np.float32) / 255 if background and any(background) else None,
    )
    if color is not None and photo.alpha is not None:
        rgb = (rgb + (255 - photo.alpha[..., None]) * color).round().clip(0, 255).astype(np.uint8)

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))

    masks = photo.valid, photo.alpha, photo.importance
    valid, alpha, importance = (None if mask is None else tensor(mask) for mask in masks)
    depth = None
    if maps is not None and index in maps.files:
        depth = tensor(maps.shown(dataset, index) / np.float32(frame.unit))
    return View(
        tensor(frame.viewmat(camera)[None].astype(np.float32)),
        tensor(camera.K[None].astype(np.float32)),
        tensor(rgb),
        valid,
        alpha,
        importance,
        index=index,
        background=None if color is None else tensor(color),
        depth=depth,
    )


def blank_view(camera: Camera, frame: Frame, side: float = math.inf) -> View:
    """A camera without its photo, on the host, reduced to at most `side` pixels."""
    zoom = min(side / max(camera.width, camera.height), 1)
    matrices = frame.viewmat(camera), np.diag([zoom, zoom, 1]) @ camera.K
    viewmat, K = (torch.tensor(matrix[None], dtype=torch.float32) for matrix in matrices)
    no_photo = torch.empty(max(round(zoom * camera.height), 1), max(round(zoom * camera.width), 1), 0)
    return View(viewmat, K, no_photo, None, None, None)


class ViewFeed:
    """Gives the view of any step, in bounded memory.

    A small dataset is decoded once and kept. A larger one is read a few steps ahead on other threads.
    `stride` is the distance to the step that will probably be asked for next. The steps before
    `coarse_until` get their photos at half the size. `spread` is that of `ViewOrder`.
    """

    def __init__(
        self,
        dataset: Dataset,
        frame: Frame,
        seed: int,
        device: torch.device,
        stride: int = 1,
        *,
        background: Color | None = None,
        coarse_until: int = 0,
        spread: bool = False,
        maps: DepthMaps | None = None,
    ) -> None:
        self._dataset, self._frame, self._maps = dataset, frame, maps
        self._order = ViewOrder({i: dataset.cameras[i].world_to_camera for i in dataset.train}, seed, spread)
        self._background, self._coarse_until = background, coarse_until
        longest = max(max(camera.width, camera.height) for camera in dataset.cameras)
        self._coarse = dataset.with_max_size((longest + 1) // 2) if coarse_until else dataset
        self._device, self._stride = device, stride
        pixels = sum(dataset.cameras[i].width * dataset.cameras[i].height for i in dataset.train)
        self._resident = pixels <= _RESIDENT_PIXELS
        self._pool = ThreadPoolExecutor(2, thread_name_prefix="splat-densify-photos")
        self._views: OrderedDict[tuple[int, bool], Future[View]] = OrderedDict()

    def preload(self, steps: range) -> None:
        """Decode now what `steps` will need, if it can be kept."""
        if self._resident:
            passes = 2 * len(self._dataset.train)
            fine = steps[max(-(-(self._coarse_until - steps.start) // steps.step), 0) :]
            for future in [self._request(step) for step in (*steps[:passes], *fine[:passes])]:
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

    def read(self, index: int, coarse: bool = False) -> View:
        """Camera `index` and its photo, on the host. It is called on other threads."""
        dataset = self._coarse if coarse else self._dataset
        view = load_view(dataset, self._frame, index, self._background, self._maps)
        if self._background is None or view.alpha is not None:
            return view
        valid = None if view.valid is None else view.valid.numpy()
        return replace(view, empty=torch.from_numpy(empty_pixels(view.rgb.numpy(), valid, self._background)))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _request(self, step: int) -> "Future[View]":
        key = self._order[step], step < self._coarse_until
        if key not in self._views:
            self._views[key] = self._pool.submit(self._load, *key)
        self._views.move_to_end(key)
        return self._views[key]

    def _load(self, index: int, coarse: bool) -> View:
        if self._device.type != "cuda":
            return self.read(index, coarse)
        torch.cuda.set_device(self._device)  # or this thread would pin through the first GPU
        return self.read(index, coarse).pinned()

"""Timing back ends on the caller's own model, so that neither can make a user slower than the other would."""

import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from splat_densify.files import atomic_write
from splat_densify.kernels.extension import gsplat_version
from splat_densify.kernels.stopwatch import COMPILING
from splat_densify.kernels.toolkit import build_root
from splat_densify.render.back_end import BackEnd, Options, Rendering, Scene
from splat_densify.render.in_view import Model, Picture, Shot

Times = dict[str, float]  # in milliseconds, by the back end's name
_ROUNDS = 6  # the first of which compiles


class Faster:
    """It times them again whenever the Gaussians or the pixels pass a power of two."""

    def __init__(self, back_ends: Mapping[str, BackEnd]) -> None:
        self._back_ends, self.latest = back_ends, next(iter(back_ends))

    def rasterize(self, scene: Scene, options: Options) -> Rendering:
        colors = (scene.colors,) if isinstance(scene.colors, Tensor) else scene.colors
        learns = torch.is_grad_enabled() and any(t.requires_grad for t in (*scene[:4], *colors, *scene[5:7]))
        task = _task(
            "rendering with gradients" if learns else "rendering", scene.means, scene.viewmats, *scene[7:]
        )
        return self._choose(task, scene.means.device, partial(_render, scene, options)).rasterize(
            scene, options
        )

    def draw(self, model: Model, shot: Shot) -> Picture:
        task = _task("training", model.seen, shot.viewmat, shot.width, shot.height)
        return self._choose(task, model.seen.device, partial(_draw, model, shot)).draw(model, shot)

    def _choose(self, task: str, device: torch.device, work: Callable[[BackEnd], None]) -> BackEnd:
        known = known_times(device)
        if task not in known:
            with COMPILING:
                known[task] = self._race(work, device)
            _save(device)
        self.latest = min(self._back_ends, key=known[task].__getitem__)
        return self._back_ends[self.latest]

    def _race(self, work: Callable[[BackEnd], None], device: torch.device) -> Times:
        """They take turns, and each counts with its best time. One that fails loses, unless all do."""
        times, running = dict.fromkeys(self._back_ends, math.inf), dict(self._back_ends)
        for _ in range(_ROUNDS):
            for name, back_end in list(running.items()):
                torch.cuda.synchronize(device)
                began = time.perf_counter()
                try:
                    work(back_end)
                except Exception:  # a full memory, or a build of gsplat that does not load
                    del running[name]
                    if not running:
                        raise
                    times[name] = math.inf
                else:
                    torch.cuda.synchronize(device)
                    times[name] = min(times[name], 1000 * (time.perf_counter() - began))
        return times


def _task(name: str, rows: Tensor, cameras: Tensor, width: int, height: int) -> str:
    gaussians, pixels = (1 << int(n).bit_length() for n in (len(rows), len(cameras) * width * height))
    return f"{name}, under {gaussians:,} Gaussians and {pixels:,} pixels"


def _twin(value: Any) -> Any:
    """With new leaves in place of its tensors."""
    if isinstance(value, Tensor):
        return value.detach().requires_grad_(value.requires_grad and torch.is_grad_enabled())
    return tuple(map(_twin, value)) if isinstance(value, (tuple, list)) else value


def _render(scene: Scene, options: Options, back_end: BackEnd) -> None:
    """Like `_draw`, it touches nothing of the caller's."""
    if (images := back_end.rasterize(Scene(*_twin(scene)), options)[0]).requires_grad:
        images.sum().backward()


def _draw(model: Model, shot: Shot, back_end: BackEnd) -> None:
    grads = {name: torch.empty_like(sums) for name, sums in model.grads.items()}
    scratch = Model(model.params, grads, torch.zeros_like(model.seen))
    with torch.enable_grad():
        back_end.draw(scratch, shot._replace(viewmat=_twin(shot.viewmat))).image.sum().backward()


def times_file(device: torch.device) -> Path:
    """One for each GPU and set of releases."""
    ours, triton = (import_module(name).__version__ for name in ("splat_densify", "triton"))
    name = torch.cuda.get_device_name(device), ours, torch.__version__, triton, gsplat_version()
    return build_root() / "splat_densify" / f"{'_'.join(name).replace('/', '_')}.json"


@cache
def known_times(device: torch.device) -> dict[str, Times]:
    """By task. A file that cannot be read only costs a new timing."""
    try:
        saved = json.loads(times_file(device).read_bytes())
        return {
            task: {name: float(times[name]) for name in ("triton", "gsplat")} for task, times in saved.items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _save(device: torch.device) -> None:
    """A failure may pass, and so holds only for this process."""
    sound = {task: times for task, times in known_times(device).items() if max(times.values()) < math.inf}
    with suppress(OSError):
        times_file(device).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(times_file(device)) as file:
            file.write(json.dumps(sound, indent=1).encode())

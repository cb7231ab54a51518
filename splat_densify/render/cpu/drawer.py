"""`render.in_view` on the CPU: one step of autograd from the stored parameters to the picture."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.simd import LANES
from splat_densify.kernels.threads import parallel
from splat_densify.render.cpu.arrays import Arena, as_array
from splat_densify.render.cpu.footprint import FIELDS
from splat_densify.render.cpu.in_view import (
    GROUPS_PER_LOOK,
    GROUPS_PER_TASK,
    add_gradients,
    look,
    project_and_shade,
)
from splat_densify.render.cpu.raster import Raster
from splat_densify.render.cpu.tiles import bin_splats
from splat_densify.render.in_view import Model, Picture, Shot

_NAMES = "means", "scales", "quats", "opacities", "sh0", "shN"


class CpuDrawer:
    def __init__(self) -> None:
        self._arena = Arena()

    def __call__(self, model: Model, shot: Shot) -> Picture:
        self._arena.clear()
        job = _Job(model, shot, self._arena)
        image, depth, alpha = _Draw.apply(job.info["means2d"], model.logit_scale, shot.viewmat, job)
        return Picture(image, depth if shot.depth else None, alpha, job.info)


class _Job:
    """One view. It is projected, shaded and sorted at once, and then waits to be blended."""

    def __init__(self, model: Model, shot: Shot, new: Arena) -> None:
        self._model, self._shot, self._new = model, shot, new
        arrays = tuple(model.params[name].detach().numpy() for name in _NAMES)
        rows, view = len(arrays[0]), as_array(shot.viewmat)[0]
        lens = (
            view,
            as_array(shot.K)[0],
            shot.width,
            shot.height,
            np.float32(shot.blur),
            np.float32(shot.near),
        )
        wanted = new(-(-rows // LANES), dtype=np.uint8)
        parallel(look, len(wanted) // GROUPS_PER_LOOK, arrays[0], arrays[1], lens, wanted)
        groups = wanted.nonzero()[0]
        scale = np.float32(1 if model.logit_scale is None else model.logit_scale.item())
        self._common = groups, arrays, scale, lens, -view[:3, 3] @ view[:3, :3], (shot.sh_degree + 1) ** 2 - 1
        self._tasks, count = -(-len(groups) // GROUPS_PER_TASK), len(groups) * LANES

        ids, radii = new(count, dtype=np.int64), new(count, 2, dtype=np.int32)
        means2d, depths, self._opacities = new(count, 2), new(count), new(count)
        self._table, self._colors = new(count, FIELDS), new(count, 3 + shot.depth)
        splats = ids, radii, means2d, depths, self._opacities
        parallel(project_and_shade, self._tasks, *self._common, (*splats, self._table, self._colors))
        tiles = bin_splats(means2d, radii, depths, np.array([0, count]), shot.width, shot.height, new)
        self._raster = Raster(tiles, 1, shot.width, shot.height, new)

        self._listed = count - (-rows % LANES if wanted[-1] else 0)  # the last group may be short of rows
        keys = "gaussian_ids", "radii", "means2d", "depths", "opacities"
        self.info: dict[str, Any] = {
            key: self._tensor(values) for key, values in zip(keys, splats, strict=True)
        }
        self.info |= {"width": shot.width, "height": shot.height, "n_cameras": 1}
        self.info["flatten_ids"] = torch.from_numpy(tiles.splats)
        self.info["flatten_ids"].raster = self._raster
        self.info["means2d"].requires_grad_()
        self.info["opacities"].requires_grad_()

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values[: self._listed])

    def forward(self) -> tuple[Tensor, ...]:
        image, others, alpha = self._raster.forward(self._table, self._colors)
        depth = others.reshape(self._shot.height, self._shot.width, int(self._shot.depth))
        return torch.from_numpy(image[0]), torch.from_numpy(depth), torch.from_numpy(alpha)

    def backward(
        self, d_image: Tensor | None, d_depth: Tensor | None, d_alpha: Tensor | None, posed: bool
    ) -> Any:
        """Returns the gradients of the logits' scale and of the view matrix."""
        shot, new, count = self._shot, self._new, len(self._table)
        shapes = (1, shot.height, shot.width, 3), (1, int(shot.depth), shot.height, shot.width)
        d_colors, d_others = (
            np.zeros(shape, np.float32) if d is None else as_array(d).reshape(shape)
            for d, shape in zip((d_image, d_depth), shapes, strict=True)
        )
        sums = self._raster.backward(d_colors, d_others, None if d_alpha is None else as_array(d_alpha))
        grads = tuple(self._model.grads[name].numpy() for name in _NAMES)
        evidence = new(count, 2), new(count, 2), new(count)
        d_scales, d_views = new(self._tasks), np.zeros((self._tasks, 4 * posed, 4), np.float32)
        inputs = *self._common, self._opacities, self._colors, tuple(sums)
        parallel(
            add_gradients, self._tasks, *inputs, grads, self._model.seen.numpy(), evidence, d_scales, d_views
        )
        means2d = self.info["means2d"]
        means2d.grad, means2d.absgrad, self.info["opacities"].grad = map(self._tensor, evidence)
        return torch.from_numpy(np.array(d_scales.sum())), torch.from_numpy(
            d_views.sum(0)[None]
        ) if posed else None


class _Draw(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, means2d: Tensor, logit_scale: Tensor | None, viewmat: Tensor, job: _Job) -> Any:
        """`means2d` only makes autograd call `backward`."""
        ctx.set_materialize_grads(False)
        ctx.job = job
        return job.forward()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        d_scale, d_viewmat = ctx.job.backward(*d_outputs, ctx.needs_input_grad[2])
        return None, d_scale if ctx.needs_input_grad[1] else None, d_viewmat, None

"""`render.in_view` on the CPU: one step of autograd from the stored parameters to the picture."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.simd import LANES
from splat_densify.kernels.threads import parallel
from splat_densify.render.cpu.arrays import Arena, as_array
from splat_densify.render.cpu.ellipse import Frustum
from splat_densify.render.cpu.footprint import FIELDS
from splat_densify.render.cpu.in_view import (
    GROUPS_PER_LOOK,
    GROUPS_PER_TASK,
    Results,
    Rows,
    Sight,
    Splats,
    add_gradients,
    look,
    project_and_shade,
)
from splat_densify.render.cpu.raster import Raster
from splat_densify.render.cpu.tiles import bin_splats
from splat_densify.render.in_view import Model, Picture, Shot


def draw(model: Model, shot: Shot, arena: Arena) -> Picture:
    arena.clear()
    job = _Job(model, shot, arena)
    image, depth, alpha = _Draw.apply(job.info["means2d"], shot.viewmat, job)
    return Picture(image, depth if shot.depth else None, alpha, job.info)


def _rows(tensors: Mapping[str, Tensor]) -> Rows:
    return Rows(*(tensors[name].detach().numpy() for name in Rows._fields))


class _Job:
    """One view. It is projected, shaded and sorted at once, and then waits to be blended."""

    def __init__(self, model: Model, shot: Shot, new: Arena) -> None:
        self._model, self._shot, self._new = model, shot, new
        params, rows, view = _rows(model.params), len(model.params["means"]), as_array(shot.viewmat)[0]
        frustum = Frustum(shot.width, shot.height, float(shot.blur), float(shot.near))
        eye, terms = -view[:3, 3] @ view[:3, :3], (shot.sh_degree + 1) ** 2 - 1
        sight, wanted = (
            Sight(view, as_array(shot.K)[0], frustum, eye, terms),
            new(-(-rows // LANES), dtype=np.uint8),
        )
        parallel(look, len(wanted) // GROUPS_PER_LOOK, params, sight, wanted)
        groups = wanted.nonzero()[0]
        self._tasks, count = -(-len(groups) // GROUPS_PER_TASK), len(groups) * LANES

        self._splats = splats = Splats(
            ids=new(count, dtype=np.int64),
            radii=new(count, 2, dtype=np.int32),
            means2d=new(count, 2),
            depths=new(count),
            opacities=new(count),
            table=new(count, FIELDS),
            colors=new(count, 3 + shot.depth),
        )
        self._inputs = groups, params, sight, splats
        parallel(project_and_shade, self._tasks, *self._inputs)
        size = shot.width, shot.height
        tiles = bin_splats(splats.means2d, splats.radii, splats.depths, np.array([0, count]), *size, new)
        self._raster = Raster(tiles, 1, *size, new)

        self._listed = count - (-rows % LANES if wanted[-1] else 0)  # the last group may be short of rows
        keys = "gaussian_ids", "radii", "means2d", "depths", "opacities"
        self.info: dict[str, Any] = dict(zip(keys, map(self._tensor, splats), strict=False))
        self.info |= {"width": shot.width, "height": shot.height, "n_cameras": 1}
        self.info["flatten_ids"] = torch.from_numpy(tiles.splats)
        self.info["flatten_ids"].raster = self._raster
        self.info["means2d"].requires_grad_()
        self.info["opacities"].requires_grad_()

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values[: self._listed])

    def forward(self) -> tuple[Tensor, ...]:
        image, others, alpha = self._raster.forward(self._splats.table, self._splats.colors)
        depth = others.reshape(self._shot.height, self._shot.width, int(self._shot.depth))
        return torch.from_numpy(image[0]), torch.from_numpy(depth), torch.from_numpy(alpha)

    def backward(
        self, d_image: Tensor | None, d_depth: Tensor | None, d_alpha: Tensor | None, posed: bool
    ) -> Tensor | None:
        """Returns the gradient of the view matrix."""
        shot, new, count = self._shot, self._new, len(self._splats.ids)
        shapes = (1, shot.height, shot.width, 3), (1, int(shot.depth), shot.height, shot.width)
        d_colors, d_others = (
            np.zeros(shape, np.float32) if d is None else as_array(d).reshape(shape)
            for d, shape in zip((d_image, d_depth), shapes, strict=True)
        )
        d_alphas = None if d_alpha is None else as_array(d_alpha)
        sums = self._raster.backward(d_colors, d_others, d_alphas, shot.absgrad)
        evidence = new(count, 2), new(count, 2), new(count)
        d_views = np.zeros((self._tasks, 4 * posed, 4), np.float32)
        results = Results(self._model.seen.numpy(), *evidence, d_views)
        parallel(add_gradients, self._tasks, *self._inputs, sums, _rows(self._model.grads), results)
        means2d = self.info["means2d"]
        means2d.grad, absgrad, self.info["opacities"].grad = map(self._tensor, evidence)
        if shot.absgrad:
            means2d.absgrad = absgrad
        return torch.from_numpy(d_views.sum(0)[None]) if posed else None


class _Draw(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, means2d: Tensor, viewmat: Tensor, job: _Job) -> Any:
        """`means2d` only makes autograd call `backward`."""
        ctx.set_materialize_grads(False)
        ctx.job = job
        return job.forward()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, ctx.job.backward(*d_outputs, ctx.needs_input_grad[1]), None

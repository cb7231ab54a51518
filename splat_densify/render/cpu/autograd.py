"""The three differentiable stages: projection, shading and blending."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.simd import LANES
from splat_densify.kernels.threads import parallel
from splat_densify.render.cpu.arrays import as_array, empty
from splat_densify.render.cpu.ellipse import Frustum
from splat_densify.render.cpu.footprint import FIELDS, tabulate
from splat_densify.render.cpu.groups import task_count
from splat_densify.render.cpu.harmonics import Lighting, shade, shade_backward
from splat_densify.render.cpu.projection import Cameras, Ellipses, Geometry, project, project_backward
from splat_densify.render.cpu.raster import Raster, split_channels, three_or_more

_tasks = task_count.py_func


class Project(torch.autograd.Function):
    """Gaussians to radii, conics, means2d, depths, forms and compensations, each [C, N, ...].

    With `sparse`, the gradients of means, quats and scales hold only the rows that some camera sees.
    """

    @staticmethod
    def forward(
        ctx: Any,
        means: Tensor,
        quats: Tensor,
        scales: Tensor,
        viewmats: Tensor,
        Ks: Tensor,
        opacities: Tensor,
        frustum: Frustum,
        sparse: bool = False,
    ) -> tuple[Tensor, ...]:
        c, n = len(viewmats), len(means)
        radii, conics = empty(c, n, 2, dtype=np.int32), empty(c, n, 3)
        ellipses = Ellipses(empty(c, n, 2), empty(c, n), empty(c, n, 3), empty(c, n * frustum.antialiased))
        geometry = Geometry(*map(as_array, (means, quats, scales)))
        cameras = Cameras(as_array(viewmats), as_array(Ks), frustum)
        parallel(project, _tasks(n), geometry, as_array(opacities), cameras, radii, conics, ellipses)
        outputs = tuple(map(torch.from_numpy, (radii, conics, *ellipses)))
        ctx.save_for_backward(means, quats, scales, viewmats, Ks, outputs[0])
        ctx.set_materialize_grads(False)
        ctx.frustum, ctx.sparse, ctx.forms = frustum, sparse, ellipses.forms
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: None, d_conics: Tensor | None, *given: Tensor | None) -> tuple[Any, ...]:
        means, quats, scales, viewmats, Ks, radii = map(as_array, ctx.saved_tensors)
        (c, n), posed = radii.shape[:2], ctx.needs_input_grad[3]
        absent = (c, n, 2), (0, 0), (c, n, 3), (0, 0)
        pairs = zip(given, absent, strict=True)
        d = Ellipses(*(np.zeros(shape, np.float32) if g is None else as_array(g) for g, shape in pairs))
        if d_conics is not None:  # from a loss of the caller's own on info["conics"]
            d = d._replace(forms=d.forms + _through_conics(ctx.forms, as_array(d_conics)))
        results = Geometry(empty(n, 3), empty(n, 4), empty(n, 3))
        d_views = np.zeros((_tasks(n), c, 4 * posed, 4), np.float32)
        inputs = Geometry(means, quats, scales), Cameras(viewmats, Ks, ctx.frustum), radii
        parallel(project_backward, _tasks(n), *inputs, d, results, d_views)
        d_viewmats = torch.from_numpy(d_views.sum(0)) if posed else None
        gradients = list(map(torch.from_numpy, results))
        if ctx.sparse:
            rows = torch.from_numpy(np.flatnonzero(radii[..., 0].any(0)))
            gradients = [_only(rows, gradient) for gradient in gradients]
        return *gradients, d_viewmats, None, None, None, None


def _through_conics(forms: np.ndarray, d_conics: np.ndarray) -> np.ndarray:
    """The backward pass of `ellipse.conic_of`."""
    (steep, shear, _), (d_a, d_b, d_c) = np.moveaxis(forms, -1, 0), np.moveaxis(d_conics, -1, 0)
    return np.stack([d_a + shear * (d_b + shear * d_c), steep * (d_b + 2 * shear * d_c), d_c], -1)


def _only(rows: Tensor, dense: Tensor) -> Tensor:
    return torch.sparse_coo_tensor(
        rows[None], dense[rows], dense.shape, is_coalesced=True, check_invariants=False
    )


class Shade(torch.autograd.Function):
    """Spherical harmonics to colours [C, N, 3], as seen from the camera centres `eyes`."""

    @staticmethod
    def forward(
        ctx: Any, means: Tensor, eyes: Tensor, sh0: Tensor, shN: Tensor, radii: Tensor, degree: int
    ) -> Tensor:
        ctx.terms = (degree + 1) ** 2 - 1
        colors = empty(len(eyes), len(means), 3)
        lighting = Lighting(*map(as_array, (means, eyes, sh0, shN)))
        parallel(shade, _tasks(len(means)), lighting, ctx.terms, as_array(radii), colors)
        result = torch.from_numpy(colors)
        ctx.save_for_backward(means, eyes, shN, result)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_colors: Tensor) -> tuple[Tensor | None, ...]:
        means, eyes, shN, colors = map(as_array, ctx.saved_tensors)
        n, posed = len(means), ctx.needs_input_grad[1]
        d_eyes = np.zeros((_tasks(n) * posed, len(eyes), LANES), np.float32)
        d = Lighting(empty(n, 3), d_eyes, empty(n, 1, 3), empty(*shN.shape))
        lighting = Lighting(means, eyes, d.sh0, shN)  # `sh0` is not read
        parallel(shade_backward, _tasks(n), lighting, ctx.terms, colors, as_array(d_colors), d)
        d_means, d_sh0, d_shN = map(torch.from_numpy, (d.means, d.sh0, d.shN))
        return d_means, torch.from_numpy(d_eyes.sum(0)[:, :3]) if posed else None, d_sh0, d_shN, None, None


def shade_on_cpu(
    means: Tensor, viewmats: Tensor, sh0: Tensor, shN: Tensor, radii: Tensor | None, degree: int
) -> Tensor:
    if radii is None:
        radii = torch.ones(len(viewmats), len(means), 2, dtype=torch.int32, device=means.device)
    return Shade.apply(means, torch.linalg.inv(viewmats)[:, :3, 3], sh0, shN, radii, degree)


class Blend(torch.autograd.Function):
    """Splats to images and alphas. With `absgrad`, backward sets `means2d.absgrad`, as in gsplat."""

    @staticmethod
    def forward(
        ctx: Any,
        means2d: Tensor,
        forms: Tensor,
        opacities: Tensor,
        colors: Tensor,
        raster: Raster,
        absgrad: bool,
    ) -> tuple[Tensor, Tensor]:
        flat = (
            as_array(means2d).reshape(-1, 2),
            as_array(forms).reshape(-1, 3),
            as_array(opacities).reshape(-1),
        )
        channels, table = colors.shape[-1], empty(len(flat[0]), FIELDS)
        parallel(tabulate, _tasks(len(table)) // 4, *flat, table)
        images, others, alphas = raster.forward(table, three_or_more(as_array(colors).reshape(-1, channels)))
        if channels != 3:
            images = np.concatenate([images[..., :channels], np.moveaxis(others, 1, -1)], -1)
        ctx.save_for_backward(means2d, forms, opacities, colors)
        ctx.set_materialize_grads(False)
        ctx.raster, ctx.absgrad, ctx.shape = raster, absgrad, images.shape
        return torch.from_numpy(images), torch.from_numpy(alphas)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_images: Tensor | None, d_alphas: Tensor | None) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        d_pixels = np.zeros(ctx.shape, np.float32) if d_images is None else as_array(d_images)
        sums = ctx.raster.backward(
            *split_channels(d_pixels), None if d_alphas is None else as_array(d_alphas), ctx.absgrad
        )
        d = ctx.raster.collect(sums, as_array(inputs[2]).reshape(-1), ctx.shape[-1])
        if ctx.absgrad:
            inputs[0].absgrad = torch.from_numpy(d.abs_means2d.reshape(inputs[0].shape))
        flat = d.means2d, d.forms, d.opacities, d.colors
        return *(torch.from_numpy(g.reshape(x.shape)) for g, x in zip(flat, inputs, strict=True)), None, None

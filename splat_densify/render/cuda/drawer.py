"""`render.in_view` on a GPU: gsplat projects and blends, and our kernels do the rest for the rows in view."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.extension import load_extension
from splat_densify.kernels.launch import blocks, launch
from splat_densify.kernels.upstream import gsplat
from splat_densify.render.cuda import in_view
from splat_densify.render.cuda.harmonics import term_sizes, term_table
from splat_densify.render.cuda.pipeline import BATCHED
from splat_densify.render.in_view import Model, Picture, Shot, split_picture
from splat_densify.render.tile_lists import TILE, Projected, tile_lists

_ROWS, _COLOR_ROWS = {"BLOCK": 256, "num_warps": 8}, {"BLOCK": 16, "num_warps": 4}


def draw(model: Model, shot: Shot) -> Picture:
    load_extension()
    job = _Job(model, shot)
    means, quats, scales, opacities = _Activate.apply(model.params["means"], model.logit_scale, job)
    radii, means2d, depths, conics, _ = gsplat.fully_fused_projection(
        *(means, None, quats, scales, shot.viewmat, shot.K, shot.width, shot.height),
        eps2d=shot.blur,
        near_plane=shot.near,
        **({"opacities": opacities.detach()[0]} if BATCHED else {}),
    )
    job.radii = radii[0]
    colors = _Shade.apply(opacities, depths if shot.depth else None, job)
    found = {"means2d": means2d, "depths": depths, "conics": conics, "opacities": opacities}
    info: dict[str, Any] = {name: values.detach() for name, values in found.items()}
    offsets, ids = tile_lists(
        info["means2d"][0],
        Projected(
            job.radii, info["depths"][0], info["conics"][0], info["opacities"][0], shot.width, shot.height
        ),
    )
    images, alphas = gsplat.rasterize_to_pixels(
        means2d, conics, colors, opacities, shot.width, shot.height, TILE, offsets, ids, absgrad=shot.absgrad
    )
    info |= {
        "radii": radii,
        "gaussian_ids": None,
        "camera_ids": None,
        "isect_offsets": offsets,
        "flatten_ids": ids,
    }
    info |= {"width": shot.width, "height": shot.height, "tile_size": TILE, "n_cameras": 1}
    for name in "means2d", "opacities":
        _show_gradient(found[name], info[name].requires_grad_())
    return split_picture(images.squeeze(0), alphas, info)


def _show_gradient(of: Tensor, leaf: Any) -> None:
    """Without the copy that `retain_grad` would make. A strong hold on `leaf` would free neither."""
    leaf.source, held = of, weakref.ref(leaf)

    def show(gradient: Tensor) -> None:
        if (shown := held()) is not None:
            shown.grad, shown.absgrad = gradient, getattr(shown.source, "absgrad", None)

    of.register_hook(show)


class _Job:
    """What the two steps of autograd share. The second only hands its gradient on to the first."""

    radii: Tensor
    colors: Tensor
    d_colors: Tensor

    def __init__(self, model: Model, shot: Shot) -> None:
        self.grads, self.seen, self.count = model.grads, model.seen, len(model.seen)
        self.params = params = {name: param.detach() for name, param in model.params.items()}
        self.logit_scale = self.seen.new_ones(()) if model.logit_scale is None else model.logit_scale.detach()
        self.scales, self.opacities = torch.empty_like(params["scales"]), self.seen.new_empty(1, self.count)
        self.d_logit_scale, self.channels = self.seen.new_empty(()), 3 + shot.depth
        self.viewmat, self.table = shot.viewmat.detach().contiguous(), term_table(self.seen.device)
        self.terms = term_sizes(params["shN"] if shot.sh_degree else None, shot.sh_degree)

    def launch(self, kernel: Any, shape: dict[str, int], *arguments: Any, **options: int) -> None:
        layout = {"RADII": self.radii.dim(), "CHANNELS": self.channels}
        launch(kernel, blocks(self.count, shape["BLOCK"]), *arguments, **layout, **options, **shape)


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, means: Tensor, logit_scale: Tensor | None, job: _Job) -> tuple[Tensor, ...]:
        """`means` only makes autograd call `backward`."""
        ctx.job, params = job, job.params
        inputs = params["scales"], params["opacities"], job.logit_scale, job.count
        programs = blocks(job.count, _ROWS["BLOCK"])
        launch(in_view.activate, programs, *inputs, job.scales, job.opacities, job.d_logit_scale, **_ROWS)
        return tuple(t.detach() for t in (params["means"], params["quats"], job.scales, job.opacities))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        job: _Job = ctx.job
        *d_geometry, d_opacities = (gradient.contiguous() for gradient in d_outputs)
        lit, grads = (job.radii, d_opacities, job.d_colors, job.seen, job.count), job.grads
        colors = job.params["means"], job.viewmat, job.table, job.colors, grads["sh0"], grads["shN"]
        job.launch(in_view.add_colors, _COLOR_ROWS, *lit, *colors, **job.terms)
        values = job.scales, job.opacities, job.params["opacities"], job.logit_scale
        sums = (grads[name] for name in ("means", "quats", "scales", "opacities"))
        job.launch(in_view.add_geometry, _ROWS, *lit, *d_geometry, *values, *sums, job.d_logit_scale)
        return None, job.d_logit_scale if ctx.needs_input_grad[1] else None, None


class _Shade(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, opacities: Tensor, depths: Tensor | None, job: _Job) -> Tensor:
        """`opacities` only puts this step's `backward` before that of `_Activate`."""
        ctx.job, params, job.colors = job, job.params, job.seen.new_empty(1, job.count, job.channels)
        inputs = params["means"], job.viewmat, params["sh0"], params["shN"], job.table, job.radii
        job.launch(
            in_view.shade,
            _COLOR_ROWS,
            *inputs,
            opacities if depths is None else depths,
            job.count,
            job.colors,
            **job.terms,
        )
        return job.colors.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_colors: Tensor) -> tuple[Tensor | None, ...]:
        ctx.job.d_colors = d_colors.contiguous()
        return None, d_colors[..., 3] if ctx.needs_input_grad[1] else None, None

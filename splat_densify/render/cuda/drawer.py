"""`render.in_view` on a GPU: gsplat projects and blends, and our kernels do the rest for the rows in view."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.extension import gsplat_series, load_extension
from splat_densify.kernels.launch import blocks, by_name, launch
from splat_densify.kernels.upstream import gsplat
from splat_densify.render.cuda import in_view
from splat_densify.render.cuda.back_end import Gsplat
from splat_densify.render.cuda.harmonics import term_sizes, term_table
from splat_densify.render.in_view import Model, Picture, Shot, split_picture
from splat_densify.render.tile_lists import TILE, Projected, tile_lists

_ROWS, _COLOR_ROWS = {"BLOCK": 256, "num_warps": 8}, {"BLOCK": 16, "num_warps": 4}
_ACTIVE = "means", "quats", "scales", "opacities"  # what gsplat's stages take


class Stages(Gsplat):
    def draw(self, model: Model, shot: Shot) -> Picture:
        return draw(model, shot)


def draw(model: Model, shot: Shot) -> Picture:
    load_extension()
    job = _Job(model, shot)
    means, quats, scales, opacities = _Activate.apply(model.params["means"], job)
    radii, means2d, depths, conics, _ = gsplat.fully_fused_projection(
        *(means, None, quats, scales, shot.viewmat, shot.K, shot.width, shot.height),
        eps2d=shot.blur,
        near_plane=shot.near,
        **({"opacities": opacities.detach()[0]} if gsplat_series() > (1, 4) else {}),
    )
    job.values["radii"] = radii[0]
    colors = _Shade.apply(opacities, depths if shot.depth else None, job)
    found = {"means2d": means2d, "depths": depths, "conics": conics, "opacities": opacities}
    info: dict[str, Any] = {name: values.detach() for name, values in found.items()}
    offsets, ids = tile_lists(
        info["means2d"][0],
        Projected(
            radii[0], info["depths"][0], info["conics"][0], info["opacities"][0], shot.width, shot.height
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
    """What the two steps of autograd share: `values`, under the names of the kernels' arguments."""

    def __init__(self, model: Model, shot: Shot) -> None:
        params, seen, count = (
            {name: p.detach() for name, p in model.params.items()},
            model.seen,
            len(model.seen),
        )
        self.values: dict[str, Any] = {
            **{name: params[name] for name in ("means", "quats", "sh0", "shN")},
            **{f"{name}_sums": sums for name, sums in model.grads.items()},
            "log_scales": params["scales"],
            "logits": params["opacities"],
            "scales": torch.empty_like(params["scales"]),
            "opacities": seen.new_empty(1, count),
            "colors": seen.new_empty(1, count, 3 + shot.depth),
            "seen": seen,
            "count": count,
            "viewmat": shot.viewmat.detach().contiguous(),
            "table": term_table(seen.device),
        }
        self.terms = term_sizes(params["shN"] if shot.sh_degree else None, shot.sh_degree)

    def launch(self, kernel: Any, shape: dict[str, int], **options: int) -> None:
        programs = blocks(self.values["count"], shape["BLOCK"])
        launch(kernel, programs, *by_name(kernel, self.values), **options, **shape)

    @property
    def layout(self) -> dict[str, int]:
        return {"RADII": self.values["radii"].dim(), "CHANNELS": self.values["colors"].shape[2]}


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, means: Tensor, job: _Job) -> tuple[Tensor, ...]:
        """`means` only makes autograd call `backward`."""
        ctx.job = job
        job.launch(in_view.activate, _ROWS)
        return tuple(job.values[name].detach() for name in _ACTIVE)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[None, None]:
        job: _Job = ctx.job
        job.values |= {f"d_{name}": d.contiguous() for name, d in zip(_ACTIVE, d_outputs, strict=True)}
        job.launch(in_view.add_colors, _COLOR_ROWS, **job.layout, **job.terms)
        job.launch(in_view.add_geometry, _ROWS, **job.layout)
        for name in _ACTIVE:  # the job lives as long as the picture
            del job.values[f"d_{name}"]
        return None, None


class _Shade(torch.autograd.Function):
    """Its `backward` only hands the gradient on to that of `_Activate`."""

    @staticmethod
    def forward(ctx: Any, opacities: Tensor, depths: Tensor | None, job: _Job) -> Tensor:
        """`opacities` only puts this step's `backward` before the other's."""
        ctx.job, job.values["depths"] = job, (opacities if depths is None else depths).detach()
        job.launch(in_view.shade, _COLOR_ROWS, **job.layout, **job.terms)
        return job.values["colors"].detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_colors: Tensor) -> tuple[Tensor | None, ...]:
        ctx.job.values["d_colors"] = d_colors.contiguous()
        return None, d_colors[..., 3] if ctx.needs_input_grad[1] else None, None

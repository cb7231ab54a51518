"""The projection of `rasterization` on a GPU. A program takes 32 Gaussians for one camera."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.launch import anywhere, blocks, by_name, launch
from splat_densify.render.back_end import Options, Scene
from splat_densify.render.cuda.ellipse import (
    TO_LOG2,
    depth_of,
    ellipse_of,
    gaussian_gradient,
    on_axis,
    radii_of,
    store_triple,
    store_two,
    triple,
)

BLOCK = tl.constexpr(32)
_OUTPUTS = {"conics": (3,), "means2d": (2,), "depths": (), "forms": (3,), "compensations": ()}
_LEARNED = "d_means", "d_quats", "d_scales"
_SIZES = ["count", "width", "height"]


def project(scene: Scene, options: Options) -> tuple[Tensor, ...]:
    """Radii, conics, means2d, depths, forms and compensations, each [C, N, ...] and zero where not seen."""
    limits = options.eps2d, options.near_plane, options.far_plane, options.radius_clip
    values: dict[str, Any] = dict(
        zip(("blur", "near", "far", "radius_clip"), map(float, limits), strict=True)
    )
    values |= {"count": len(scene.means), "width": int(scene.width), "height": int(scene.height)}
    values |= {"Ks": scene.Ks.detach().contiguous(), "opacities": scene.opacities.detach().contiguous()}
    learned = (tensor.contiguous() for tensor in (*scene[:3], scene.viewmats))
    return _Project.apply(*learned, values, options.rasterize_mode == "antialiased")


def _launch(kernel: Any, learned: tuple[Tensor, ...], values: dict[str, Any], **options: bool) -> None:
    values = values | dict(zip(("means", "quats", "scales", "viewmats"), learned, strict=True))
    programs = len(values["viewmats"]) * blocks(values["count"], BLOCK.value)
    launch(kernel, programs, *by_name(kernel, values), **options, num_warps=1)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        learned, (ctx.values, ctx.antialiased) = arguments[:4], arguments[4:]
        means, shape = learned[0], (len(learned[3]), len(learned[0]))
        outputs = {"radii": means.new_empty(*shape, 2, dtype=torch.int32)}
        outputs |= {name: means.new_empty(shape + rest) for name, rest in _OUTPUTS.items()}
        _launch(_forward, learned, ctx.values | outputs, ANTIALIASED=ctx.antialiased)
        ctx.save_for_backward(*learned, outputs["radii"], outputs["forms"])
        return tuple(outputs.values())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        *learned, radii, forms = ctx.saved_tensors
        (cameras, count), posed = radii.shape[:2], ctx.needs_input_grad[3]
        values = {f"d_{name}": d.contiguous() for name, d in zip(_OUTPUTS, d_outputs, strict=True)}
        results = {name: forms.new_zeros(cameras, count, 3 + (name == "d_quats")) for name in _LEARNED}
        d_view = forms.new_zeros(cameras, blocks(count, BLOCK.value) if posed else 1, 4, 4)
        values |= results | {"radii": radii, "forms": forms, "d_view": d_view}
        _launch(_backward, tuple(learned), ctx.values | values, ANTIALIASED=ctx.antialiased, POSED=posed)
        sums = (d[0] if cameras == 1 else d.sum(0) for d in results.values())
        return *sums, d_view.sum(1) if posed else None, None, None


@triton.jit
def _own(count: tl.tensor) -> tuple[tl.tensor, ...]:
    """This program's camera, its Gaussians, and their splats."""
    programs = (count + BLOCK - 1) // BLOCK
    camera = tl.program_id(0) // programs
    rows = (tl.program_id(0) % programs).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return camera, rows, camera.to(tl.int64) * count + rows


@triton.jit(do_not_specialize=_SIZES)
def _forward(
    means: tl.tensor, quats: tl.tensor, scales: tl.tensor, opacities: tl.tensor, count: tl.tensor,
    viewmats: tl.tensor, Ks: tl.tensor, width: tl.tensor, height: tl.tensor, blur: tl.tensor, near: tl.tensor,
    far: tl.tensor, radius_clip: tl.tensor, radii: tl.tensor, conics: tl.tensor, means2d: tl.tensor,
    depths: tl.tensor, forms: tl.tensor, compensations: tl.tensor, ANTIALIASED: tl.constexpr,
) -> None:  # fmt: skip
    camera, rows, at = _own(count)
    inside, viewmat, K = rows < count, viewmats + 16 * camera, Ks + 9 * camera
    m0, m1, m2 = triple(means + 3 * rows, inside)
    depth = depth_of(viewmat, m0, m1, m2)
    seen = inside & (depth >= near) & (depth <= far)
    nearness, opacity = 1 / tl.where(seen, depth, 1.0), tl.load(opacities + rows, seen, 1.0)
    u, _u, j0, j1, j2 = on_axis(viewmat, K, width, m0, m1, m2, nearness, 0)
    v, _v, k0, k1, k2 = on_axis(viewmat, K, height, m0, m1, m2, nearness, 1)
    s0, s1, s2 = triple(scales + 3 * rows, seen)
    seen, xx, yy, narrow, shear, flat, compensation = ellipse_of(
        j0, j1, j2, k0, k1, k2, s0, s1, s2, quats + 4 * rows, seen, blur
    )
    if ANTIALIASED:
        opacity *= compensation
    seen, rx, ry = radii_of(seen, u, v, xx, yy, opacity, width, height, radius_clip)
    narrow, shear, flat = tl.where(seen, narrow, 0.0), tl.where(seen, shear, 0.0), tl.where(seen, flat, 0.0)
    steep, rest = narrow * narrow * (1 / TO_LOG2), flat * flat * (1 / TO_LOG2)
    store_two(radii + 2 * at, rx.to(tl.int32), ry.to(tl.int32), inside)
    store_two(means2d + 2 * at, tl.where(seen, u, 0.0), tl.where(seen, v, 0.0), inside)
    store_triple(conics + 3 * at, steep, steep * shear, steep * shear * shear + rest, inside)
    store_triple(forms + 3 * at, narrow, shear, flat, inside)
    tl.store(depths + at, tl.where(seen, depth, 0.0), inside)
    if ANTIALIASED:
        tl.store(compensations + at, tl.where(seen, compensation, 0.0), inside)


@triton.jit(do_not_specialize=_SIZES)
def _backward(
    means: tl.tensor, quats: tl.tensor, scales: tl.tensor, count: tl.tensor, viewmats: tl.tensor,
    Ks: tl.tensor, width: tl.tensor, height: tl.tensor, blur: tl.tensor, radii: tl.tensor, forms: tl.tensor,
    d_conics: tl.tensor, d_means2d: tl.tensor, d_depths: tl.tensor, d_forms: tl.tensor,
    d_compensations: tl.tensor, d_means: tl.tensor, d_quats: tl.tensor, d_scales: tl.tensor,
    d_view: tl.tensor, ANTIALIASED: tl.constexpr, POSED: tl.constexpr,
) -> None:  # fmt: skip
    camera, rows, at = _own(count)
    seen = tl.load(radii + 2 * at, rows < count, 0) > 0
    if anywhere(seen):
        narrow, shear, flat = triple(forms + 3 * at, seen)
        d_narrow, d_shear, d_flat = triple(d_forms + 3 * at, seen)
        d_a, d_b, d_c = triple(d_conics + 3 * at, seen)  # from a loss of the caller's own on them
        steep, rest = narrow * narrow * (1 / TO_LOG2), flat * flat * (1 / TO_LOG2)
        d_narrow += 2 * steep * (d_a + shear * (d_b + shear * d_c))
        d_shear, d_flat = d_shear + steep * (d_b + 2 * shear * d_c), d_flat + 2 * rest * d_c
        d_u, d_v = tl.load(d_means2d + 2 * at, seen, 0.0), tl.load(d_means2d + 2 * at + 1, seen, 0.0)
        m0, m1, m2 = triple(means + 3 * rows, seen)
        s0, s1, s2 = triple(scales + 3 * rows, seen)
        d_m0, d_m1, d_m2, d_s0, d_s1, d_s2, d_w, d_x, d_y, d_z = gaussian_gradient(
            viewmats + 16 * camera, Ks + 9 * camera, width, height, blur, m0, m1, m2, s0, s1, s2,
            quats + 4 * rows, seen, d_u, d_v, tl.load(d_depths + at, seen, 0.0), d_narrow, d_shear, d_flat,
            tl.load(d_compensations + at, seen, 0.0), d_view, ANTIALIASED, POSED,
        )  # fmt: skip
        store_triple(d_means + 3 * at, d_m0, d_m1, d_m2, seen)
        store_triple(d_scales + 3 * at, d_s0, d_s1, d_s2, seen)
        store_triple(d_quats + 4 * at + 1, d_x, d_y, d_z, seen)
        tl.store(d_quats + 4 * at, d_w, seen)

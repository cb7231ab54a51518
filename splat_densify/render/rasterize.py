"""gsplat's `rasterization` on any device."""

from typing import Any, Literal, get_args

from torch import Tensor

from splat_densify.render.channels import Colors, RasterizeMode, RenderMode
from splat_densify.render.checks import check_inputs

# Options that only gsplat's own `rasterization` has on CUDA, with the values that switch them off. Of these,
# the CPU has `sparse_grad`.
_CUDA_ONLY: dict[str, Any] = {
    "sparse_grad": False,
    "distributed": False,
    "camera_model": "pinhole",
    "covars": None,
    "with_ut": False,
    "with_eval3d": False,
    "radial_coeffs": None,
    "tangential_coeffs": None,
    "thin_prism_coeffs": None,
    "ftheta_coeffs": None,
    "rolling_shutter": "GLOBAL",
    "viewmats_rs": None,
}
_GPU_OPTIONS = (
    *("near_plane", "far_plane", "radius_clip", "eps2d", "sh_degree", "packed", "tile_size", "backgrounds"),
    *("render_mode", "absgrad", "rasterize_mode", "channel_chunk"),
)


def _is_set(name: str, value: Any) -> bool:
    if name == "rolling_shutter":  # an enum that gsplat 1.4 lacks
        return value is not None and getattr(value, "name", value) != _CUDA_ONLY[name]
    return value is not None if _CUDA_ONLY[name] is None else value != _CUDA_ONLY[name]


def rasterization(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Colors,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    packed: bool = True,
    tile_size: int = 16,
    backgrounds: Tensor | None = None,
    render_mode: RenderMode = "RGB",
    sparse_grad: bool = False,
    absgrad: bool = False,
    rasterize_mode: RasterizeMode = "classic",
    channel_chunk: int = 32,
    distributed: bool = False,
    camera_model: Literal["pinhole", "ortho", "fisheye", "ftheta"] = "pinhole",
    segmented: bool = False,
    covars: Tensor | None = None,
    with_ut: bool = False,
    with_eval3d: bool = False,
    radial_coeffs: Tensor | None = None,
    tangential_coeffs: Tensor | None = None,
    thin_prism_coeffs: Tensor | None = None,
    ftheta_coeffs: Any = None,
    rolling_shutter: Any = None,
    viewmats_rs: Tensor | None = None,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Render Gaussians to images [C, H, W, D], alphas [C, H, W, 1] and `info`, as gsplat's function does.

    CUDA tensors go to gsplat's kernels and CPU tensors to ours. There, an unsupported option raises
    `NotImplementedError` with its name, and `tile_size`, `channel_chunk` and `segmented`, which only tune
    gsplat's kernels, change nothing: the tiles in `info` are always 32 pixels wide.

    With `sh_degree`, `colors` may also be the pair (sh0 [N, 1, 3], shN [N, K - 1, 3]), which is read without
    joining the two. A Gaussian whose position, shape or opacity is not finite is not drawn.
    """
    given = locals()
    special = {name: given[name] for name in _CUDA_ONLY if _is_set(name, given[name])}
    if not isinstance(colors, Tensor) and sh_degree is None:
        raise ValueError("colors as a pair (sh0, shN) needs sh_degree")
    tensors = means, quats, scales, opacities, colors, viewmats, Ks
    if not means.is_cpu:
        from splat_densify.render.cuda.routes import render_on_gpu  # gsplat loads only where it is used

        if segmented:
            special["segmented"] = True  # like the other late options, left out unless set, for gsplat 1.4
        options = {name: given[name] for name in _GPU_OPTIONS}
        return render_on_gpu(*tensors, width, height, special, **options)

    from splat_densify.render.cpu.pipeline import Frustum, render  # Numba loads only where it is used

    if special.pop("sparse_grad", False) and not packed:
        raise ValueError("sparse_grad needs packed=True")
    if special:
        raise NotImplementedError(
            f"the CPU rasterizer does not support {', '.join(special)}; use CUDA tensors"
        )
    if render_mode not in get_args(RenderMode):
        raise NotImplementedError(f"the CPU rasterizer does not support render_mode={render_mode!r}")
    if rasterize_mode not in get_args(RasterizeMode):
        raise NotImplementedError(f"the CPU rasterizer does not support rasterize_mode={rasterize_mode!r}")
    if width < 1 or height < 1:
        raise ValueError(f"width and height must be positive, not {width} and {height}")
    check_inputs(*tensors, sh_degree, backgrounds if render_mode.startswith("RGB") else None)
    limits = float(near_plane), float(far_plane), float(radius_clip)
    return render(
        *tensors,
        Frustum(int(width), int(height), float(eps2d), rasterize_mode == "antialiased", *limits),
        sh_degree=sh_degree,
        packed=packed,
        backgrounds=backgrounds,
        render_mode=render_mode,
        absgrad=absgrad,
        sparse_grad=sparse_grad,
    )


def blend_weights(info: dict[str, Any], maps: Tensor, count: int | None = None) -> Tensor:
    """For each Gaussian, the sum over cameras and pixels of its blend weight times `maps` [C, H, W, D].

    `info` comes from `rasterization`. No gradient is touched. The result is [N, D]. A packed render does
    not record N, so it needs `count`.
    """
    shape = info["n_cameras"], info["height"], info["width"]
    if maps.dim() != 4 or maps.shape[:3] != shape:
        raise ValueError(f"maps must have shape [{', '.join(map(str, shape))}, D], not {list(maps.shape)}")
    maps, ids = maps.detach().float(), info["gaussian_ids"]
    if ids is None:
        count = info["opacities"].shape[-1]
    elif count is None:
        raise ValueError("blend_weights needs count, the number of Gaussians, for a packed render")
    if not maps.is_cpu:
        from splat_densify.blending import gsplat_blend_weights

        return gsplat_blend_weights(info, maps, count)

    from splat_densify.render.cpu.pipeline import splat_weights

    sums = splat_weights(info, maps)
    return sums.sum(0) if ids is None else sums.new_zeros(count, sums.shape[-1]).index_add_(0, ids, sums)

"""gsplat's `rasterization` on any device."""

from typing import Any, Literal

from torch import Tensor

from splat_densify.render.back_end import Options, Scene
from splat_densify.render.channels import Colors, RasterizeMode, RenderMode, over_background
from splat_densify.render.choosing import rasterize, weights_of

# The rare options, with the values that switch them off. gsplat 1.4 lacks some, so only those set go on.
_RARE: dict[str, Any] = {
    "segmented": False,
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


def _is_set(name: str, value: Any) -> bool:
    if name == "rolling_shutter":  # an enum that gsplat 1.4 lacks
        return value is not None and getattr(value, "name", value) != _RARE[name]
    return value is not None if _RARE[name] is None else value != _RARE[name]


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

    CPU tensors go to our Numba kernels, where an unsupported option raises `NotImplementedError` with its
    name. CUDA tensors go to our Triton kernels or to gsplat's, as `SPLAT_DENSIFY_RASTERIZER` says, and with
    such an option always to gsplat's. Our kernels ignore `tile_size`: their tiles are 32 pixels wide.

    With `sh_degree`, `colors` may also be the pair (sh0 [N, 1, 3], shN [N, K - 1, 3]), which is read without
    joining the two. A Gaussian whose position, shape or opacity is not finite is not drawn.
    """
    given = dict(locals())
    given["rare"] = {name: given[name] for name in _RARE if _is_set(name, given[name])}
    if not isinstance(colors, Tensor) and sh_degree is None:
        raise ValueError("colors as a pair (sh0, shN) needs sh_degree")
    scene = Scene(means, quats, scales, opacities, colors, viewmats, Ks, width, height)
    images, alphas, info = rasterize(scene, Options(*(given[name] for name in Options._fields)))
    # For every back end, because gsplat 1.5 refuses backgrounds in a packed render.
    return over_background(images, alphas, backgrounds, render_mode), alphas, info


def blend_weights(info: dict[str, Any], maps: Tensor, count: int | None = None) -> Tensor:
    """For each Gaussian, the sum over cameras and pixels of its blend weight times `maps` [C, H, W, D].

    `info` comes from `rasterization`. No gradient is touched. The result is [N, D]. A packed render does
    not record N, so it needs `count`.
    """
    shape = info["n_cameras"], info["height"], info["width"]
    if maps.dim() != 4 or maps.shape[:3] != shape:
        raise ValueError(f"maps must have shape [{', '.join(map(str, shape))}, D], not {list(maps.shape)}")
    if info["gaussian_ids"] is None:
        count = info["opacities"].shape[-1]
    elif count is None:
        raise ValueError("blend_weights needs count, the number of Gaussians, for a packed render")
    return weights_of(info, maps.detach().float(), count)

"""Which function turns a pixel map into sums for each Gaussian, when the host names none."""

from collections.abc import Callable

from torch import Tensor

from splat_densify.blending import gsplat_blend_weights
from splat_densify.densify.host import Info
from splat_densify.errors import InputError

BlendWeights = Callable[[Info, Tensor, int], Tensor]  # (info, maps [C, H, W, D], N) -> [N, D]


def default_blend(info: Info) -> BlendWeights:
    if "conics" not in info:
        raise InputError(
            "The error and importance scores need info['conics'], which 2DGS does not give. Use "
            "score='sensitivity', or pass your own function as initialize_state(blend_weights=...)."
        )
    if not info["means2d"].is_cuda:
        raise InputError(
            "gsplat blends on CUDA only. For the error and importance scores on the CPU, call "
            "initialize_state(..., blend_weights=splat_densify.render.blend_weights)."
        )
    return gsplat_blend_weights

"""What a back end is given, and what it must do. `choosing.py` picks one."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from splat_densify.render.channels import Colors, RasterizeMode, RenderMode
from splat_densify.render.in_view import Model, Picture, Shot

Rendering = tuple[Tensor, Tensor, dict[str, Any]]  # images [C, H, W, D], alphas [C, H, W, 1] and `info`


class Scene(NamedTuple):
    """The first arguments of `rasterization`, in its order."""

    means: Tensor
    quats: Tensor
    scales: Tensor
    opacities: Tensor
    colors: Colors
    viewmats: Tensor
    Ks: Tensor
    width: int
    height: int


class Options(NamedTuple):
    """Its other arguments."""

    near_plane: float = 0.01
    far_plane: float = 1e10
    radius_clip: float = 0.0
    eps2d: float = 0.3
    sh_degree: int | None = None
    packed: bool = True
    tile_size: int = 16
    backgrounds: Tensor | None = None
    render_mode: RenderMode = "RGB"
    absgrad: bool = False
    rasterize_mode: RasterizeMode = "classic"
    channel_chunk: int = 32
    rare: Mapping[str, Any] = MappingProxyType({})  # those of the rest that are set


class BackEnd(Protocol):
    def rasterize(self, scene: Scene, options: Options) -> Rendering:
        """As gsplat's `rasterization`, with a gradient for every Gaussian, but always on black."""

    def draw(self, model: Model, shot: Shot) -> Picture:
        """A model in training. The backward pass adds to the rows in view, as `in_view.py` says."""

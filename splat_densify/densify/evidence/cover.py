"""Which parts of the backdrop lie behind the scene, judged from one rendering's projections.

Behind a surface the backdrop does harm: it supplies the surface's mean colour, so that the surface never has
to become opaque. Blend weights cannot tell that case from a sky, but the density of Gaussians on screen can.
Like `views.py`, this never makes the host wait for a device.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from splat_densify.densify.host import Info, State
from splat_densify.kernels.paths import Function, Operation, trial_values

EVERY = 4  # steps between two looks
CELLS = 12  # along the image's longer side
DENSE = 0.05  # of the mean number of Gaussians in a cell: from here on, a cell shows the scene
MOSTLY = 0.7  # the share of its views in which a Gaussian must be covered to count as behind the scene


class Screen(NamedTuple):
    """What goes with the splats' centres, which are [M, 2] if there are `ids` (packed), else [..., N, 2]."""

    radii: Tensor
    ids: Tensor | None
    camera_ids: Tensor | None
    width: int
    height: int
    cameras: int

    @property
    def side(self) -> float:
        """Of a cell."""
        return max(self.width, self.height) / CELLS

    @property
    def dense_share(self) -> float:
        """A cell with more than this share of the Gaussians on screen is dense."""
        return DENSE * self.side**2 / (self.cameras * self.width * self.height)


@torch.no_grad()
def add_cover(state: State, info: Info) -> None:
    centres, ids = info["means2d"].detach(), info.get("gaussian_ids")
    # A shard is projected into the cameras of all ranks, of which `n_cameras` counts only its own.
    cameras = centres.shape[:-2].numel() if ids is None else info["n_cameras"]
    if ids is None and centres.shape[-2] != len(state["cover"]):
        return  # `add_views` names this mistake
    screen = Screen(info["radii"], ids, info.get("camera_ids"), info["width"], info["height"], cameras)
    vote(centres, screen, state["backdrop"], state["cover"])


def reference(centres: Tensor, screen: Screen, backdrop: Tensor, cover: Tensor) -> None:
    """For each view of a Gaussian, add 1 - MOSTLY to `cover` if its cell is dense, else -MOSTLY."""
    radii, ids, camera_ids, width, height, cameras = screen
    seen = radii.amin(-1) > 0 if radii.dim() == centres.dim() else radii > 0
    x, y = centres.nan_to_num(0.0).unbind(-1)
    column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
    cells = (row / screen.side).long() * CELLS + (column / screen.side).long()
    if cameras > 1 and ids is None:
        cells += torch.arange(cameras, device=x.device).view(*centres.shape[:-2], 1) * CELLS**2
    elif cameras > 1 and camera_ids is not None:
        cells += camera_ids % cameras * CELLS**2

    scene = (backdrop if ids is None else backdrop[ids]) == 0
    counted = (seen & scene & (x == column) & (y == row)).float().flatten()
    counts = counted.new_zeros(cameras * CELLS**2).index_add_(0, cells.flatten(), counted)
    votes = ((counts > counts.sum() * screen.dense_share)[cells].float() - MOSTLY) * seen
    if ids is None:
        cover += votes.reshape(-1, len(cover)).sum(0)
    else:
        cover.index_add_(0, ids, votes)


def _trial(function: Function, device: torch.device) -> Sequence[Tensor]:
    """Most splats crowd into the left of the picture, and some lie outside it."""
    centres = trial_values(device, 1, 371, 2) * 23 + 14
    radii = (trial_values(device, 1, 371, 2, phase=1) * 9 + 7).clamp(min=0).int()
    backdrop, cover = (centres[0, :, 0] > 25).float(), trial_values(device, 371)
    function(centres, Screen(radii, None, None, 48, 30, 1), backdrop, cover)
    return [cover]


vote = Operation(
    "Cover of the backdrop",
    reference,
    _trial,
    triton="splat_densify.densify.evidence.triton_cover:vote",
    numba="splat_densify.densify.evidence.numba_sums:vote",
)

"""Which parts of the backdrop lie behind the scene, judged from one rendering's projections.

Behind a surface the backdrop does harm: it supplies the surface's mean colour, so that the surface never has
to become opaque. Blend weights cannot tell that case from a sky, but the density of Gaussians on screen can.
Like `views.py`, this never makes the host wait for a device.
"""

import torch

from splat_densify.densify.host import Info, State

EVERY = 4  # steps between two looks
CELLS = 12  # along the image's longer side
DENSE = 0.05  # of the mean number of Gaussians in a cell: from here on, a cell shows the scene
MOSTLY = 0.7  # the share of its views in which a Gaussian must be covered to count as behind the scene


@torch.no_grad()
def add_cover(state: State, info: Info) -> None:
    """For each view of a Gaussian, add 1 - MOSTLY to `state["cover"]` if its cell is dense, else -MOSTLY."""
    centres, radii, ids = info["means2d"].detach(), info["radii"], info.get("gaussian_ids")
    width, height = info["width"], info["height"]
    # A shard is projected into the cameras of all ranks, of which `n_cameras` counts only its own.
    cameras = centres.shape[:-2].numel() if ids is None else info["n_cameras"]
    if ids is None and centres.shape[-2] != len(state["cover"]):
        return  # `add_views` names this mistake
    seen = radii.amin(-1) > 0 if radii.dim() == centres.dim() else radii > 0
    side = max(width, height) / CELLS
    x, y = centres.nan_to_num(0.0).unbind(-1)
    column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
    cells = (row / side).long() * CELLS + (column / side).long()
    if cameras > 1 and ids is None:
        cells += torch.arange(cameras, device=x.device).view(*centres.shape[:-2], 1) * CELLS**2
    elif cameras > 1:
        cells += info["camera_ids"] % cameras * CELLS**2

    scene = (state["backdrop"] if ids is None else state["backdrop"][ids]) == 0
    counted = (seen & scene & (x == column) & (y == row)).float().flatten()
    counts = counted.new_zeros(cameras * CELLS**2).index_add_(0, cells.flatten(), counted)
    dense = counts > counts.sum() * (DENSE * side**2 / (cameras * width * height))
    votes = (dense[cells].float() - MOSTLY) * seen
    if ids is None:
        state["cover"] += votes.reshape(-1, len(state["cover"])).sum(0)
    else:
        state["cover"].index_add_(0, ids, votes)

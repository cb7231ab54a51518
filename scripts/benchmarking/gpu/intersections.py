"""How many entries the tile lists of a trained model have: gsplat's, and the exact ones. It needs no GPU."""

from pathlib import Path

import torch

from benchmarking.gpu.steps import ResizedFeed
from benchmarking.runs import markdown
from splat_densify.data.dataset import Dataset
from splat_densify.data.splats.reading import read_splats
from splat_densify.render.tile_lists import TILE, Projected, reference
from splat_densify.train.frame import evenly_spaced, frame_of
from splat_densify.train.model import draw, from_splats

_VIEWS, _SPLATS_AT_ONCE = 3, 2048


@torch.no_grad()
def intersections(dataset: Dataset, model: Path, size: tuple[int, int]) -> str:
    """Our CPU projection gives the radii of gsplat 1.5, whose boxes already shrink with the opacity."""
    cpu, boxes, exact = torch.device("cpu"), 0, 0
    gaussians, views = (
        from_splats(read_splats(model), frame_of(dataset), cpu),
        ResizedFeed(dataset, cpu, size),
    )
    for index in evenly_spaced(dataset.train, _VIEWS):
        info = draw(gaussians, views.read(index), sh_degree=0).info
        for rows in info["radii"][0, :, 0].nonzero()[:, 0].split(_SPLATS_AT_ONCE):
            centres, *rest = (
                info[key][0, rows] for key in ("means2d", "radii", "depths", "conics", "opacities")
            )
            splats = Projected(*rest, *size)  # type: ignore[call-arg]
            low, high = ((centres - splats.radii) / TILE).floor(), ((centres + splats.radii) / TILE).ceil()
            boxes += int((high.minimum(torch.tensor(splats.grid[::-1])) - low.clamp(min=0)).prod(1).sum())
            exact += len(reference(centres, splats)[1])
    row = (
        f"{len(gaussians['means']):,}",
        f"{boxes // _VIEWS:,}",
        f"{exact // _VIEWS:,}",
        f"{1 - exact / boxes:.1%}",
    )
    return markdown(["Gaussians", "entries a view, gsplat's", "exact", "fewer"], [row])

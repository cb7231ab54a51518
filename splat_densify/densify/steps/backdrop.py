"""A shell of faint, dark Gaussians far around the scene, added by the first round.

Structure from motion finds no points on a sky, a bare wall or a dark room. Growth only splits Gaussians
that exist, so those parts of the photos get painted by Gaussians that drift off the subject. They stay
between the cameras, and hang in front of every new viewpoint. The shell gives the background a place of its
own. What lies behind the scene is removed (see `cover.py`), and what is not needed is recycled.
"""

import math

import torch
from torch import Tensor

from splat_densify.color import SH_C0
from splat_densify.densify.policy import Policy
from splat_densify.densify.ranks import Spread
from splat_densify.densify.rows.edit import Insert
from splat_densify.densify.state import SUMS
from splat_densify.densify.statistics import Context, Statistics

FEWEST, MOST = 64, 2048  # Gaussians in a shell
DISTANCE = 3.0  # times the radius of the cameras or of nine tenths of the Gaussians, whichever is larger
FAR = 2.0  # times the radius of the cameras or of half the Gaussians: a bound that the shell lies beyond
OVERLAP = 0.7  # scale over the distance between neighbours
OPACITY = 0.1  # unless `prune_opa` is so high that the next round would prune it
GREY = 0.1  # near the black that an empty pixel shows, so that the shell starts by changing little

# Colour under gsplat's and nerfstudio's names. Any other parameter, such as a label, is zero.
_DARK = {
    **dict.fromkeys(("sh0", "features_dc"), (GREY - 0.5) / SH_C0),
    **dict.fromkeys(("shN", "features_rest"), 0.0),
}


def backdrop_size(policy: Policy, stats: Statistics, context: Context, alive: Tensor) -> int:
    """The rows that this round adds. The last round adds none, since no later one could remove the unused."""
    schedule = policy.schedule
    if (
        policy.budget is None
        or not schedule.before_first_round(stats.step)
        or schedule.is_last_round(stats.step)
    ):
        return 0
    if policy.trained or stats.ranks.count(context.frozen):  # it has its background
        return 0
    room = min(policy.backdrop, policy.budget - stats.ranks.count(alive))
    return min(room, MOST) if room >= FEWEST else 0


def make_backdrop(
    policy: Policy, stats: Statistics, context: Context, means: Tensor, alive: Tensor, count: int
) -> Insert:
    """This rank's rows of a shell of `count` Gaussians around the `alive` ones."""
    spread = stats.ranks
    centre, distances = _centre_and_distances(means[alive], spread)
    extent = distances.kthvalue(math.ceil(0.9 * len(distances))).values
    centre, radius = spread.agree(centre), spread.agree(DISTANCE * extent.clamp(min=context.scene_scale))

    own = torch.tensor([spread.share(count, alive)], device=alive.device)
    shares, rank = spread.gather(own)
    directions = _spiral(torch.arange(int(own), device=alive.device) + shares[:rank].sum(), count)
    opacity = max(OPACITY, min(2 * policy.prune_opa, (1 + policy.prune_opa) / 2))
    values: dict[str, Tensor | float] = {
        "means": centre + radius * directions,
        "quats": _facing(directions),
        "scales": (OVERLAP * radius * math.sqrt(4 * math.pi / count)).log(),
        "opacities": math.log(opacity / (1 - opacity)) / context.logit_scale,
    }
    values |= _DARK | {"backdrop": 1.0, "unseen": 1.0}
    # With the statistics of an ordinary Gaussian, the shell is not the first thing to be recycled.
    return Insert(alive.nonzero()[0].expand(len(directions)), values, inherits=SUMS)


def unused_backdrop(policy: Policy, stats: Statistics, context: Context) -> Tensor:
    """The part that lies behind the scene and, in the last round, the part that no view has had in frame."""
    unseen = context.unseen & (stats.views == 0) & ~stats.broken
    return context.covered | (unseen & policy.schedule.is_last_round(stats.step))


def find_backdrop(policy: Policy, stats: Statistics, means: Tensor, scene_scale: float) -> Tensor:
    """The rows that lie as far out as a backdrop would, in a model that was trained without this state."""
    if policy.backdrop < FEWEST or (policy.schedule.before_first_round(stats.step) and not policy.trained):
        return torch.zeros_like(stats.broken)
    centre, distances = _centre_and_distances(means[~stats.broken], stats.ranks)
    return stats.ranks.agree((means - centre).norm(dim=1) > FAR * distances.median().clamp(min=scene_scale))


def _centre_and_distances(means: Tensor, spread: Spread) -> tuple[Tensor, Tensor]:
    """The median of all shards' `means`, and the distance of each from it."""
    means = torch.stack([spread.gather(axis)[0] for axis in means.T], 1)
    centre = means.median(0).values
    return centre, (means - centre).norm(dim=1)


def _spiral(indices: Tensor, count: int) -> Tensor:
    """Points `indices` of `count` spread evenly over the unit sphere, a golden angle apart."""
    z = 1 - (2 * indices + 1) / count
    angle, ring = indices * (math.pi * (3 - math.sqrt(5))), (1 - z * z).sqrt()
    return torch.stack([ring * angle.cos(), ring * angle.sin(), z], 1)


def _facing(directions: Tensor) -> Tensor:
    """Rotations that turn the z axis into each direction, so that 2DGS surfels face the scene."""
    x, y, z = directions.unbind(1)
    return torch.nn.functional.normalize(torch.stack([1 + z, -y, x, torch.zeros_like(z)], 1), dim=1)

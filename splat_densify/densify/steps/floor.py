"""The Gaussians that a round must leave, whatever its steps would remove."""

from torch import Tensor

from splat_densify.densify.ranks import Spread
from splat_densify.densify.statistics import Context, Statistics

ONE_IN = 10


def limit_removal(
    stats: Statistics, context: Context, alive: Tensor, doomed: Tensor, merit: Tensor
) -> Tensor:
    """`doomed`, a part of `alive`, without the rows of highest `merit` that the floor needs.

    The floor is a tenth of the rows that each shard had when the round began, and a tenth of the whole
    model's start count, so that many rounds cannot add up to a collapse either. The backdrop does not count.
    It is never more than a tenth of the budget, to which a larger model has to shrink.
    """
    own = int(context.foreground.count_nonzero())
    for spread, count in (Spread(), own), (stats.ranks, context.start_count):
        lacking = -(-min(count, context.ceiling) // ONE_IN) - spread.count(
            context.foreground & alive & ~doomed
        )
        if lacking > 0:
            doomed = doomed & ~spread.top(merit, context.foreground & doomed, lacking)
    return stats.ranks.agree(doomed)

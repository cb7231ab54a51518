"""The optimisers of a run, and their schedules."""

import math
from collections.abc import Mapping

from torch import Tensor
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import ExponentialLR, LRScheduler

from splat_densify.optim import ExponentialResettingLR, TriangularLR, make_optimizers
from splat_densify.train.settings import Settings


def build_optimizers(params: Mapping[str, Tensor], settings: Settings, extent: float) -> dict[str, Optimizer]:
    """An optimiser for each parameter.

    With V views in an update, rates grow by sqrt(V) and running averages forget V times as fast.
    """
    tuning, views = settings.tuning, settings.views_per_step
    rates = {name: getattr(tuning, f"{name}_rate") * math.sqrt(views) for name in params}
    rates["means"] *= extent
    if settings.optimizer == "adam":
        betas = (0.9**views, 0.999**views)
        return {name: Adam([p], rates[name], betas, eps=1e-15, fused=True) for name, p in params.items()}
    return {**make_optimizers(params, rates, alpha=tuning.rmsprop_alpha**views, warmup=tuning.rmsprop_warmup)}


def build_schedule(name: str, optimizer: Optimizer, settings: Settings) -> LRScheduler:
    """The schedule of parameter `name`, stepped once an update."""
    tuning, updates = settings.tuning, settings.updates
    decay = tuning.means_decay if name == "means" else tuning.decay
    gamma = decay ** (1 / updates)
    if settings.schedule == "resetting":
        reset = settings.update_at(tuning.rate_reset_at)
        return ExponentialResettingLR(optimizer, gamma, reset, rewind=tuning.rate_rewind)
    if settings.schedule == "triangular":
        # The peaks decay over the run, and every trough lies at the fully decayed rate.
        rate = optimizer.param_groups[0]["lr"]
        return TriangularLR(optimizer, updates / tuning.triangle_legs, rate * decay, rate, gamma**3)
    return ExponentialLR(optimizer, gamma)

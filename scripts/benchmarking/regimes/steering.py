"""gsplat's `DefaultStrategy` at a given count, which it has no setting for."""

import torch

from splat_densify.densify.schedule import Schedule
from splat_densify.train.strategies.baselines import DefaultDensifier
from splat_densify.train.strategies.densifier import Densifier
from splat_densify.train.trainer import Trainer


class SteeredDensifier(DefaultDensifier):
    """Before each round, the threshold is set to what lets the count grow at the pace of our strategy.

    That replaces a search over whole runs, and the last round ends on the budget or just below it.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._start_count = len(self.params["means"])

    @torch.no_grad()
    def _refine(self, update: int) -> None:
        strategy = self.strategy
        target = Schedule(*self.rounds, 0, 0).target(update, self._start_count, self.settings.budget)
        stays = self.params["opacities"].sigmoid() >= strategy.prune_opa
        if update > strategy.reset_every:
            stays &= self.params["scales"].amax(1).exp() <= strategy.prune_scale3d * self.extent
        pulls = (self.state["grad2d"] / self.state["count"].clamp(min=1)).sort(descending=True)
        # A Gaussian that would be pruned may be saved by its split, and then both halves stay.
        gains = (2 - stays[pulls.indices].long()).cumsum(0)
        growing = int((gains <= target - int(stays.sum())).sum())
        strategy.grow_grad2d = float(pulls.values[min(growing, len(stays) - 1)])
        super()._refine(update)


class SteeredTrainer(Trainer):
    def build_densifier(self) -> Densifier:
        if self.settings.strategy != "gsplat-absgrad":
            return super().build_densifier()
        return SteeredDensifier(self.params, self.optimizers, self.settings, self.extent, self.ranks)

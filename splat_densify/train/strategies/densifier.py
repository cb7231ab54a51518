"""What the trainer asks of a strategy, and the answer for `none` and `score`."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from splat_densify.choices import pixel_map_of
from splat_densify.densify import Score, ScoreStrategy
from splat_densify.densify.state import SUMS
from splat_densify.render import blend_weights
from splat_densify.train.ranks import Ranks
from splat_densify.train.settings import Settings
from splat_densify.train.views import View


@dataclass(eq=False)
class Densifier:
    """The strategy `none`, and the base of the others. As in gsplat, `update` counts from 0."""

    params: dict[str, Parameter]
    optimizers: dict[str, Optimizer]
    settings: Settings
    extent: float
    ranks: Ranks
    focus: Score | None = None
    absgrad: bool = field(default=False, init=False)
    state: dict[str, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.rounds = self.settings.method.rounds
        self.peak = len(self.params["means"])

    def watches(self, update: int) -> bool:
        """Whether this update's views go through `before_backward` and `after_backward`."""
        return False

    def before_backward(self, update: int, info: dict[str, Any]) -> None:
        pass

    def after_backward(self, info: dict[str, Any], image: Tensor, view: View) -> None:
        pass

    def after_update(self, update: int) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        """Every rank must call it, and gets the state of all."""
        return {"peak": self.peak}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.peak = saved["peak"]

    def _note_count(self) -> None:
        self.peak = max(self.peak, len(self.params["means"]))

    def _threshold_fields(self) -> dict[str, Any]:
        """The tuning under the names that `DefaultStrategy` and `ScoreStrategy` share."""
        tuning = self.settings.tuning
        return {
            "grow_grad2d": tuning.grow_gradient,
            "grow_scale3d": tuning.duplicate_below,
            "prune_opa": tuning.prune_opacity,
            "prune_scale3d": tuning.prune_above,
        }


class ScoreDensifier(Densifier):
    def __post_init__(self) -> None:
        super().__post_init__()
        settings, options = self.settings, self.settings.score_options
        if self.focus is not None:
            options["score"] = self.focus
        self.strategy = ScoreStrategy(
            budget=settings.budget,
            backdrop=settings.tuning.backdrop,
            fade=settings.tuning.fade,
            trained=settings.init is not None,
            spatial_order=settings.tuning.skip_unseen,
            ranks="replicated" if self.ranks.count > 1 else "independent",
            **options,
            **settings.method.strategy_fields(),
            **self._threshold_fields(),
            **settings.strategy_fields,
        )
        self.strategy.check_sanity(self.params, self.optimizers)
        self.absgrad = self.strategy.absgrad
        self.state = self.strategy.initialize_state(self.extent, blend_weights=blend_weights)
        self.state["seed"] = settings.seed

    def watches(self, update: int) -> bool:
        return update < self.rounds.stop

    def before_backward(self, update: int, info: dict[str, Any]) -> None:
        self.strategy.step_pre_backward(self.params, self.optimizers, self.state, update, info)

    def after_backward(self, info: dict[str, Any], image: Tensor, view: View) -> None:
        if (pixel_map := self.pixel_map(image, view)) is not None:
            self.strategy.observe_map(self.state, info, pixel_map)
        self.strategy.accumulate(self.params, self.state, info)

    def pixel_map(self, image: Tensor, view: View) -> Tensor | None:
        """What the score needs of this view, if anything. It is zero at pixels that do not count."""
        kind = pixel_map_of(self.settings.score)
        if kind == "error":
            values = torch.sub(image, view.rgb, alpha=1 / 255).abs_().mean(-1)
        elif kind == "mask" and view.importance is not None:
            values = view.importance
        else:
            return None
        return values if view.valid is None else values * view.valid

    def after_update(self, update: int) -> None:
        if self.watches(update):
            with self.ranks.contact():
                self.strategy.refine(self.params, self.optimizers, self.state, update)
            self._note_count()

    def state_dict(self) -> dict[str, Any]:
        with self.ranks.contact():
            self.strategy.sync_ranks(self.params, self.state)
        return {
            **super().state_dict(),
            "state": self.strategy.state_dict(self.state),
            "ranks": self.ranks.count,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        self.strategy.load_state_dict(self.state, saved["state"])
        for name in SUMS:  # they are means over ranks, and a run may resume on another number of them
            if self.state[name] is not None:
                self.state[name] *= saved["ranks"] / self.ranks.count

"""From the views of an update to new Gaussians: on all rows, or on those in view, which can pool views."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from splat_densify.optim import GradientAccumulator
from splat_densify.optim.rmsprop.seen_rows import SeenRows, seen_rows_step
from splat_densify.render.in_view import Drawer, Model, Picture, Shot, drawer_for, split_picture
from splat_densify.train.frame import NEAR_PLANE
from splat_densify.train.model import CLASSIC_BLUR, draw
from splat_densify.train.parts.learned import LearnedPart, OpacityHead
from splat_densify.train.views import View

if TYPE_CHECKING:
    from splat_densify.train.trainer import Trainer


class AllRows:
    """Autograd gives every row a gradient, and each optimiser takes its own step. It serves all settings."""

    def __init__(self, trainer: "Trainer", learned: Mapping[str, Tensor]) -> None:
        self.trainer, self._learned = trainer, learned
        self._accumulator = GradientAccumulator(learned, trainer.settings.aggregator)

    def draw(self, view: View, depth: bool, absgrad: bool) -> Picture:
        """The image lies on the view's background."""
        trainer = self.trainer
        image, alpha, info = draw(
            trainer.gaussians(), view, sh_degree=trainer.sh_degree, absgrad=absgrad, depth=depth
        )
        return split_picture(image, alpha, info)

    def collect(self, views: int) -> None:
        """Count the views that the first `views` ranks have just rendered, and their stacked gradients."""
        stacked = [self._learned[name] for name in self._accumulator.stacked]
        for gradients in self.trainer.ranks.gather([_gradient(param) for param in stacked])[:views]:
            for param, gradient in zip(stacked, gradients, strict=True):
                param.grad = gradient
            self._accumulator.add()

    def update(self, views: int) -> None:
        trainer = self.trainer
        if trainer.ranks.count > 1:
            apart = self._accumulator.stacked + (() if trainer.sh_degree else ("shN",))
            trainer.ranks.sum(
                [_gradient(param) for name, param in self._learned.items() if name not in apart]
            )
        self._accumulator.finish()
        for name, optimizer in trainer.optimizers.items():
            if name in self._learned:
                optimizer.step()
                self._learned[name].grad = None

    def follow_rows(self) -> None:
        """After the strategy has had its turn."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        pass


class RowsInView:
    """The Gaussians that no view of an update shows are left alone, and catch up when they return.

    `others` are the learned parameters that belong to no Gaussian.
    """

    def __init__(self, trainer: "Trainer", others: Mapping[str, Tensor], drawer: Drawer) -> None:
        self.trainer, self._drawer, self._others = trainer, drawer, AllRows(trainer, others)
        self._rows = SeenRows(trainer.params, trainer.optimizers, trainer.settings.tuning.axes_power)

    def draw(self, view: View, depth: bool, absgrad: bool) -> Picture:
        trainer, (height, width) = self.trainer, view.rgb.shape[:2]
        head = trainer.head
        model = Model(trainer.params, None if head is None else head.scale, self._rows.grads, self._rows.seen)
        lens = view.viewmat, view.K, width, height, NEAR_PLANE, CLASSIC_BLUR
        picture = self._drawer(model, Shot(*lens, trainer.sh_degree, depth, absgrad))
        if view.background is None:
            return picture
        return picture._replace(image=picture.image + (1 - picture.alpha.squeeze(0)) * view.background)

    def collect(self, views: int) -> None:
        self._others.collect(views)

    def update(self, views: int) -> None:
        trainer, update = self.trainer, self.trainer.updates_done + 1
        everyone = trainer.densifier.rounds.due(update) or update == trainer.settings.updates
        weight = 1 / views if trainer.settings.aggregator == "mean" else 1.0
        rows, pooled = self._rows, trainer.method.pooled(update)
        rows.take_autograds()
        if trainer.ranks.count > 1:
            rows.clear_unseen()
            trainer.ranks.sum(
                [rows.seen, *(t for name, t in rows.grads.items() if name != "shN" or trainer.sh_degree)]
            )
        rows.step(weight, pooled, everyone=everyone, shaded=trainer.sh_degree > 0)
        self._leave_to_first()
        self._others.update(views)

    def follow_rows(self) -> None:
        self._rows.follow()

    def state_dict(self) -> dict[str, Any]:
        return self._rows.state_dict()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        if saved:  # a run may have begun on all rows, as on a GPU without Triton
            self._rows.load_state_dict(saved)
            self._leave_to_first()

    def _leave_to_first(self) -> None:
        """The gradients that wait in a pool are those of all ranks, and must be counted once."""
        if not self.trainer.ranks.first:
            self._rows.seen.zero_()


def choose_updating(trainer: "Trainer", learned: Mapping[str, Tensor]) -> AllRows | RowsInView:
    """The kernels for the rows in view know the method's own optimiser, and of the learned parts the head."""
    settings, tuning = trainer.settings, trainer.settings.tuning
    rules = tuning.axes_power, tuning.own_turns, tuning.anchor_colors, tuning.drift, tuning.rmsprop_warmup
    served = (
        tuning.skip_unseen
        and settings.optimizer == "rmsprop"
        and all((*rules, tuning.sh0_rate))
        and settings.aggregator in ("mean", "sum")
        and settings.sh_keep == 1
        and all(
            isinstance(part, OpacityHead) or type(part).fold is LearnedPart.fold for part in trainer.parts
        )
    )
    served = served and seen_rows_step.path(trainer.device).kind != "torch"
    drawer = drawer_for(trainer.device) if served else None
    if all(trainer.ranks.share(drawer is not None)) and drawer is not None:
        return RowsInView(
            trainer, {name: p for name, p in learned.items() if name not in trainer.params}, drawer
        )
    return AllRows(trainer, learned)


def _gradient(param: Tensor) -> Tensor:
    """The gradient, or zeros if this rank had no view, as happens in a short last update."""
    if param.grad is None:
        param.grad = torch.zeros_like(param)
    return param.grad

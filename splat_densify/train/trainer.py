"""Training in memory: no files, no events, no signals."""

import math
import time
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from splat_densify.data.dataset import Dataset
from splat_densify.data.splats import Splats
from splat_densify.errors import InputError
from splat_densify.optim import ScalarScale, SHSparsity
from splat_densify.train.focus import focus_score
from splat_densify.train.frame import Frame, frame_of
from splat_densify.train.model import finite_rows, to_splats
from splat_densify.train.parts import learned_parts
from splat_densify.train.parts.learned import OpacityHead
from splat_densify.train.ranks import ALONE, Ranks
from splat_densify.train.settings import Settings
from splat_densify.train.settings.upgrade import restoring
from splat_densify.train.start import start_parameters
from splat_densify.train.start.stereo import Report, find_seeds
from splat_densify.train.strategies.baselines import DefaultDensifier, MCMCDensifier
from splat_densify.train.strategies.densifier import Densifier, ScoreDensifier
from splat_densify.train.terms import Sample, loss_terms
from splat_densify.train.updating import choose_updating
from splat_densify.train.views import View, ViewFeed, load_view

_DENSIFIERS = {
    "score": ScoreDensifier,
    "gsplat-default": DefaultDensifier,
    "gsplat-absgrad": DefaultDensifier,
    "gsplat-mcmc": MCMCDensifier,
    "none": Densifier,
}


class Trainer:
    """Call `step()` until `done`, then take `splats()`. On the CPU, do so within `reserve_cores()`.

    `saved` is an earlier trainer's `state_dict()`. Nothing else is needed to continue exactly: the order
    of the photos and every random number are functions of the seed and the step. `on_stereo` is told how many
    photos are matched, and how many will be, while `--stereo` fills the start.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        device: torch.device | str = "cpu",
        *,
        ranks: Ranks = ALONE,
        saved: dict[str, Any] | None = None,
        on_stereo: Report | None = None,
    ) -> None:
        self.dataset = dataset.with_max_size(settings.max_size)
        self.settings, self.ranks = settings, ranks
        self.device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0"
        self.method = method = settings.method
        self.frame = frame_of(self.dataset) if saved is None else Frame(**saved["frame"])
        self.extent = settings.tuning.extent(self.frame.radius)
        self.views = ViewFeed(
            *(self.dataset, self.frame, settings.seed, self.device, ranks.count),
            background=settings.background,
            spread=settings.tuning.spread_views,
            coarse_until=settings.update_at(settings.tuning.coarse_until) * settings.views_per_step,
        )
        self.terms = loss_terms(settings.tuning, self.dataset, self.frame, self.device)
        self.updates_done = 0

        self._on_stereo, self.stereo_seconds = on_stereo, 0.0
        self.parts = learned_parts(settings, self.dataset, self.frame, self.device)
        values = self.start_values() if saved is None else saved["params"]
        self.params = {name: Parameter(t.to(self.device, copy=True)) for name, t in values.items()}
        # A live view and not a copy, because strategies replace the entries of `params`.
        self._learned = ChainMap(self.params, *(part.parameters() for part in self.parts))
        self.optimizers = {
            name: method.build_optimizer(name, self.params, method.rate(name, self.extent))
            for name in self.params
        }
        method.anchor(self.optimizers["sh0"], self.optimizers["shN"])
        self.schedules = {name: method.build_schedule(name, o) for name, o in self.optimizers.items()}
        for part in self.parts:
            for key in part.parameters():
                self.optimizers[key], self.schedules[key] = part.optimise(method, key)
        self.sparsity = SHSparsity(self.optimizers["shN"], settings.sh_keep) if settings.sh_keep < 1 else None
        self.densifier = self.build_densifier()
        chosen = 0 if self.sparsity is None else self._sparsify_at  # no mean across `sh_keep`'s choice
        self.average = method.build_average(self._learned, not_before=chosen)
        self.updating = choose_updating(self, self._learned)
        if saved is not None:
            with restoring():
                self._load(saved)

    @property
    def head(self) -> ScalarScale | None:
        """The opacity head, if the run has one. A strategy needs it to read opacities."""
        return next((part.module for part in self.parts if isinstance(part, OpacityHead)), None)

    def start_values(self) -> dict[str, Tensor]:
        seeds, began = None, time.perf_counter()
        if count := self.settings.stereo_seeds:
            search = self.dataset, self.frame, count, self.settings.seed, self.device, self._on_stereo
            seeds = self.ranks.from_first(lambda: find_seeds(*search))
            self.stereo_seconds = time.perf_counter() - began
        values: Mapping[str, Tensor] = start_parameters(self.dataset, self.frame, self.settings, seeds)
        for part in reversed(self.parts):
            values = part.start_values(values)
        return dict(values)

    def build_densifier(self) -> Densifier:
        optimizers = {name: self.optimizers[name] for name in self.params}
        kind = _DENSIFIERS[self.settings.strategy]
        focus = None if self.settings.focus is None else focus_score(self.settings.focus, self.frame)
        return kind(self.params, optimizers, self.settings, self.extent, self.head, self.ranks, focus)

    @property
    def _sparsify_at(self) -> int:
        return max(self.method.update_at(self.settings.tuning.sparsify_at), 1)

    @property
    def steps_done(self) -> int:
        """Training views rendered so far, by all ranks."""
        return min(self.updates_done * self.settings.views_per_step, self.settings.steps)

    @property
    def done(self) -> bool:
        return self.steps_done == self.settings.steps

    @property
    def count(self) -> int:
        return len(self.params["means"])

    @property
    def sh_degree(self) -> int:
        """The degree being trained. It rises in stages, and jumps to the highest when `sh_keep` acts."""
        every = self.method.update_at(self.settings.tuning.sh_degree_every)
        if every == 0 or (self.sparsity is not None and self.sparsity.active):
            return self.settings.sh_degree
        return min(self.updates_done // every, self.settings.sh_degree)

    def rates(self) -> dict[str, float]:
        return {name: optimizer.param_groups[0]["lr"] for name, optimizer in self.optimizers.items()}

    def gaussians(self) -> dict[str, Tensor]:
        """The Gaussians as they are drawn and exported: `params` with the learned parts folded in."""
        gaussians: Mapping[str, Tensor] = self.params
        for part in self.parts:
            gaussians = part.fold(gaussians)
        return dict(gaussians)

    @torch.no_grad()
    def splats(self) -> Splats:
        return to_splats(self.gaussians(), self.frame, self.settings.background)

    def view(self, index: int) -> View:
        """Any camera of the dataset with its photo, at the run's full size and on its device."""
        return load_view(self.dataset, self.frame, index, self.settings.background).to(self.device)

    def step(self) -> Tensor:
        """Make one update. Returns the summed loss of this rank's views, without waiting for the device."""
        first, ranks = self.steps_done, self.ranks
        end = min(first + self.settings.views_per_step, self.settings.steps)
        losses = []
        for wave in range(first, end, ranks.count):
            if wave + ranks.index < end:
                losses.append(self._backward(self.views[wave + ranks.index]))
            self.updating.collect(min(ranks.count, end - wave))
        self._update(end - first)
        return sum(losses[1:], losses[0]) if losses else torch.zeros((), device=self.device)

    def loss(self, image: Tensor, alpha: Tensor, view: View) -> Tensor:
        """The sum of the `terms` that need no rendered depth."""
        sample = Sample(image, alpha, view, self.updates_done + 1, self.gaussians)
        first, *rest = (value for term in self.terms if (value := term(sample)) is not None)
        return sum(rest, first)

    def _backward(self, view: View) -> Tensor:
        update = self.updates_done + 1
        watched = self.densifier.watches(update)
        for part in self.parts:
            view = part.aim(view, update)
        depth_terms = [term for term in self.terms if term.needs_depth(update)]
        image, depth, alpha, info = self.updating.draw(
            view, bool(depth_terms), watched and self.densifier.absgrad
        )
        if watched:
            self.densifier.before_backward(update, info)
        for part in self.parts:
            image = part.develop(image, view)
        loss = self.loss(image, alpha, view)
        for term in depth_terms:
            if (value := term(Sample(image, alpha, view, update, self.gaussians, depth))) is not None:
                loss = loss + value
        # On CUDA, torch would hand the pass to another thread, which adds a quarter to the host's time.
        with torch.autograd.set_multithreading_enabled(False):
            loss.backward()
        if watched:
            self.densifier.after_backward(info, image.detach(), view)
        return loss.detach()

    def _update(self, views: int) -> None:
        self.updating.update(views)
        for schedule in self.schedules.values():
            schedule.step()
        for part in self.parts:
            part.after_update()
        self.updates_done += 1
        self.densifier.after_update(self.updates_done)
        self.updating.follow_rows()
        if self.sparsity is not None and self.updates_done == self._sparsify_at:
            self.sparsity.threshold()
        self.average.after_update(self.updates_done)

    @torch.no_grad()
    def check_finite(self, loss: float = 0.0, *, parameters: bool = True) -> None:
        """Raise if training has diverged. Renderers skip non-finite Gaussians, so the loss can hide it."""
        if not math.isfinite(loss):
            cause = f"the loss is not finite ({loss})"
        elif parameters and (broken := int((~finite_rows(self.gaussians())).sum())) > self.count / 100:
            cause = f"{broken:,} of {self.count:,} Gaussians are not finite"
        else:
            return
        raise InputError(
            f"Training diverged by step {self.steps_done:,}: {cause}. The last good checkpoint is kept. "
            "Check the dataset with `splat-densify inspect`, or lower the rates in a recipe's [tuning] table."
        )

    def state_dict(self) -> dict[str, Any]:
        """Plain values and the live tensors. Every rank must call it, and the first gets the whole state."""
        return {
            "updates_done": self.updates_done,
            "frame": dict(vars(self.frame)),
            "params": {name: param.detach() for name, param in self.params.items()},
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "waiting": self.updating.state_dict(),
            **{name: holder.state_dict() for name, holder in self._stateful().items()},
        }

    def _load(self, saved: dict[str, Any]) -> None:
        self.updates_done = saved["updates_done"]
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(saved["optimizers"][name])
        self.updating.load_state_dict(saved.get("waiting", {}))
        for name, holder in self._stateful().items():
            holder.load_state_dict(saved[name])

    def _stateful(self) -> dict[str, Any]:
        """Everything that saves itself through `state_dict`, under its key in the checkpoint."""
        holders: dict[str, Any] = {"densifier": self.densifier, "average": self.average}
        holders |= {part.name: part.module for part in self.parts}
        holders |= {f"{name}_schedule": schedule for name, schedule in self.schedules.items()}
        return holders if self.sparsity is None else holders | {"sparsity": self.sparsity}

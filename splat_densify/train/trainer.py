"""Training in memory: no files, no events, no signals."""

import math
import time
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from splat_densify.data.dataset import Dataset
from splat_densify.data.splats import Splats
from splat_densify.errors import InputError
from splat_densify.method.engine import Engine
from splat_densify.optim import SHSparsity
from splat_densify.optim.rmsprop.seen_rows import seen_rows_step
from splat_densify.stored.checkpoints import restoring
from splat_densify.train.calming import calm_colors
from splat_densify.train.focus import focus_score
from splat_densify.train.frame import Frame, frame_of
from splat_densify.train.model import TrainingDrawer, finite_rows, to_splats
from splat_densify.train.parts import learned_parts
from splat_densify.train.parts.learned import Learning
from splat_densify.train.ranks import ALONE, Ranks
from splat_densify.train.settings import Settings
from splat_densify.train.stacking import Stack
from splat_densify.train.start import start_parameters
from splat_densify.train.start.stereo import Report, find_seeds
from splat_densify.train.strategies.baselines import DefaultDensifier, MCMCDensifier
from splat_densify.train.strategies.densifier import Densifier, ScoreDensifier
from splat_densify.train.terms import Sample, loss_terms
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
        self._maps = settings.depth_use.maps(self.dataset)
        self._coarse_until = settings.update_at(settings.tuning.coarse_until)
        self.views = ViewFeed(
            *(self.dataset, self.frame, settings.seed, self.device, ranks.count),
            background=settings.background,
            maps=self._maps,
            spread=settings.tuning.spread_views,
            coarse_until=self._coarse_until * settings.views_per_step,
        )
        self.terms = loss_terms(settings.tuning, self.dataset, self.frame, self.device, settings.depth_use)

        self._on_stereo, self.stereo_seconds = on_stereo, 0.0
        self.parts = learned_parts(settings, self.dataset, self.frame, self.device)
        values = self.start_values() if saved is None else saved["params"]
        self.params = {name: Parameter(t.to(self.device, copy=True)) for name, t in values.items()}
        self.engine = Engine(
            method,
            self.params,
            self.extent,
            head=settings.opacity_head,
            average_after=self._sparsify_at if settings.sh_keep < 1 else 0,  # no mean across that choice
            add_ranks=ranks.sum if ranks.count > 1 else None,
        )
        if ranks.count > 1:  # their models must stay the same
            self.engine.skips_unseen &= all(ranks.share(seen_rows_step.path(self.device).kind != "torch"))
        self.optimizers, self._learning = self.engine.optimizers, Learning(self.parts, method, ranks)
        self._drawer = TrainingDrawer(self.device)
        stacks = settings.aggregator not in ("mean", "sum")
        self._stack = Stack(self.params, settings.aggregator, ranks) if stacks else None
        self.densifier = self.build_densifier()
        if saved is not None:
            with restoring():
                self._load(saved)

    def start_values(self) -> dict[str, Tensor]:
        seeds, began = None, time.perf_counter()
        if count := self.settings.stereo_seeds:
            search = self.dataset, self.frame, count, self.settings.seed, self.device, self._on_stereo
            seeds = self.ranks.from_first(lambda: find_seeds(*search))
            self.stereo_seconds = time.perf_counter() - began
        return start_parameters(self.dataset, self.frame, self.settings, seeds, self._maps)

    def build_densifier(self) -> Densifier:
        kind = _DENSIFIERS[self.settings.strategy]
        focus = None if self.settings.focus is None else focus_score(self.settings.focus, self.frame)
        return kind(self.params, self.optimizers, self.settings, self.extent, self.ranks, focus)

    @property
    def rasterizer(self) -> str:
        """The back end that drew the latest view."""
        return self._drawer.name

    @property
    def updates_done(self) -> int:
        return self.engine.done

    @property
    def _sparsify_at(self) -> int:
        return max(self.method.update_at(self.settings.tuning.sparsify_at), 1)

    @property
    def _is_sparse(self) -> bool:
        return self.settings.sh_keep < 1 and self.updates_done >= self._sparsify_at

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
        if every == 0 or self._is_sparse:
            return self.settings.sh_degree
        return min(self.updates_done // every, self.settings.sh_degree)

    def rates(self) -> dict[str, float]:
        names = *self.optimizers, *(() if self.engine.head is None else ("head",))
        return {name: self.engine.rate(name) for name in names} | self._learning.rates(self.updates_done)

    def gaussians(self) -> dict[str, Tensor]:
        return dict(self.params)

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
            if self._stack is not None:
                self._stack.collect(min(ranks.count, end - wave))
        self._update(end - first)
        return sum(losses[1:], losses[0]) if losses else torch.zeros((), device=self.device)

    def loss(self, image: Tensor, alpha: Tensor, view: View) -> Tensor:
        """The sum of the `terms` that need no rendered depth."""
        sample = Sample(image, alpha, view, self.updates_done + 1, self.gaussians)
        first, *rest = (value for term in self.terms if (value := term(sample)) is not None)
        return sum(rest, first)

    def _backward(self, view: View) -> Tensor:
        update = self.updates_done + 1
        watched = self.densifier.watches(self.updates_done)
        if self.updates_done >= self._coarse_until:
            view = view.strided(self.method.stride(self.updates_done))
        for part in self.parts:
            view = part.aim(view, update)
        depth_terms = [term for term in self.terms if term.needs_depth(update)]
        image, depth, alpha, info = self._drawer.draw(
            self.params,
            *(self._stack or self.engine.pool).buffers(),
            view,
            sh_degree=self.sh_degree,
            depth=bool(depth_terms),
            absgrad=watched and self.densifier.absgrad,
        )
        if watched:
            self.densifier.before_backward(self.updates_done, info)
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
        engine, step = self.engine, self.updates_done
        if self._stack is not None:
            self._stack.finish()
        gradients = {name: param.grad for name, param in self.params.items() if param.grad is not None}
        for name in gradients:
            self.params[name].grad = None
        engine.pool.buffers()  # so that all ranks have the same tensors, also one that drew nothing into them
        weight = 1 / views if self.settings.aggregator == "mean" else 1.0
        moved = engine.update(gradients, weight=weight, without=() if self.sh_degree else ("shN",))
        self._learning.after_update(engine.done, moved)
        self.densifier.after_update(step)
        if self._is_sparse and engine.done == self._sparsify_at:
            SHSparsity(self.optimizers["shN"], self.settings.sh_keep).threshold()
        if self.done and self.settings.calms(len(self.dataset.train)):
            calm_colors(self.params, (self.dataset.cameras[i] for i in self.dataset.train), self.frame)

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
        self.engine.gather_pool(keep=self.ranks.first)
        return {
            "frame": dict(vars(self.frame)),
            "params": {name: param.detach() for name, param in self.params.items()},
            "optimizers": {
                name: self.engine.pool.slimmed(o.state_dict()) for name, o in self.optimizers.items()
            },
            "engine": self.engine.state_dict(),
            "parts": self._learning.state_dict(),
            "densifier": self.densifier.state_dict(),
        }

    def _load(self, saved: dict[str, Any]) -> None:
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(saved["optimizers"][name])
        self.engine.load_state_dict(saved["engine"])
        self.engine.write_rates()
        if not self.ranks.first:  # the gradients that wait are those of all ranks, and must count once
            self.engine.pool.discard()
        self._learning.load_state_dict(saved["parts"])
        self.densifier.load_state_dict(saved["densifier"])
        if self._is_sparse:
            sparsity = SHSparsity(self.optimizers["shN"], self.settings.sh_keep)
            sparsity.load_state_dict(sparsity.state_dict() | {"active": True})

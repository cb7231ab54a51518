"""gsplat's own strategies, driven by this trainer."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from splat_densify.errors import InputError
from splat_densify.kernels.upstream import DefaultStrategy, MCMCStrategy, ops
from splat_densify.train.memory import most_gaussians
from splat_densify.train.strategies.densifier import Densifier
from splat_densify.train.strategies.mcmc import cpu_helpers
from splat_densify.train.views import View

_SUMS = ("grad2d", "count")


class DefaultDensifier(Densifier):
    """`DefaultStrategy`, with or without absgrad.

    Its `step_post_backward` is called here piece by piece: statistics are per view and pooled over ranks
    before a round, and the opacity reset has to work on gsplat 1.5.3, where that method never reaches it.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.absgrad = self.settings.strategy == "gsplat-absgrad"
        self.strategy = DefaultStrategy(
            absgrad=self.absgrad,
            # In the pieces that are called, this field only says when large Gaussians start to be pruned.
            reset_every=self.settings.update_at(self.settings.tuning.prune_large_after),
            **self.rounds.fields(),
            **self._threshold_fields(),
        )
        self.state = self.strategy.initialize_state(self.extent)
        means = self.params["means"]
        self.state.update({name: means.new_zeros(len(means)) for name in _SUMS})

    def watches(self, update: int) -> bool:
        return update < self.rounds.stop

    def before_backward(self, update: int, info: dict[str, Any]) -> None:
        self.strategy.step_pre_backward(self.params, self.optimizers, self.state, update, info)

    def after_backward(self, info: dict[str, Any], image: Tensor, view: View) -> None:
        if (ids := info["gaussian_ids"]) is not None:  # gsplat would count those with radii of zero as seen
            seen, centres = info["radii"][:, 0].nonzero()[:, 0], info["means2d"]
            kept: Any = centres.detach()[seen]
            kept.grad = kept.absgrad = (centres.absgrad if self.absgrad else centres.grad)[seen]
            info = info | {"gaussian_ids": ids[seen], "radii": info["radii"][seen], "means2d": kept}
        self.strategy._update_state(self.params, self.state, info, packed=ids is not None)

    def after_update(self, update: int) -> None:
        if self.rounds.due(update):
            self._refine(update)
        reset_every = self.settings.update_at(self.settings.tuning.opacity_reset_every)
        if reset_every and update and update % reset_every == 0 and self.watches(update):
            ops.reset_opa(self.params, self.optimizers, self.state, 2 * self.strategy.prune_opa)

    def _refine(self, update: int) -> None:
        self._pool()
        growing = int((self.state["grad2d"] > self.strategy.grow_grad2d * self.state["count"]).sum())
        most = most_gaussians(self.params["means"].device, self.settings.sh_degree)
        if len(self.params["means"]) + growing > most:
            raise InputError(
                f"--strategy {self.settings.strategy} has no cap, and would pass the limit of "
                f"{most:,} Gaussians. Raise grow_gradient in [tuning], or use --strategy score."
            )
        with seeded(self.params["means"].device, self.settings.seed, update):
            self.strategy._grow_gs(self.params, self.optimizers, self.state, update)
        self._note_count()
        self.strategy._prune_gs(self.params, self.optimizers, self.state, update)
        if len(self.params["means"]) == 0:
            raise InputError(
                f"--strategy {self.settings.strategy} has pruned every Gaussian as faint or too large. "
                "Check the dataset with `splat-densify inspect`, or use --strategy score."
            )
        for name in _SUMS:
            self.state[name].zero_()
        torch.cuda.empty_cache()

    def _pool(self) -> None:
        """Add up all ranks' sums on each of them. `_unpool` undoes the double counting."""
        self.ranks.sum([self.state[name] for name in _SUMS])

    def _unpool(self) -> None:
        if not self.ranks.first:
            for name in _SUMS:
                self.state[name].zero_()

    def state_dict(self) -> dict[str, Any]:
        self._pool()
        self._unpool()
        return {**super().state_dict(), **{name: self.state[name] for name in _SUMS}}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        for name in _SUMS:
            self.state[name].copy_(saved[name])
        self._unpool()


class MCMCDensifier(Densifier):
    """`MCMCStrategy`. It looks at no view, so ranks only have to draw the same random numbers."""

    def __post_init__(self) -> None:
        super().__post_init__()
        tuning = self.settings.tuning
        self.strategy = MCMCStrategy(
            cap_max=self.settings.budget,
            noise_lr=tuning.mcmc_noise,
            min_opacity=tuning.prune_opacity,
            **self.rounds.fields(),
        )
        self.state = self.strategy.initialize_state()

    def after_update(self, update: int) -> None:
        if update + 1 == self.settings.updates and not self.rounds.due(update):
            return  # no noise on the result
        device, rate = self.params["means"].device, self.optimizers["means"].param_groups[0]["lr"]
        if self.rounds.due(update):
            self._check_opacities()
        with (
            seeded(device, self.settings.seed, update),
            nullcontext() if device.type == "cuda" else cpu_helpers(),
        ):
            self.strategy.step_post_backward(self.params, self.optimizers, self.state, update, {}, lr=rate)
        self._note_count()

    def _check_opacities(self) -> None:
        """gsplat samples by opacity, and fails obscurely when there is nothing to sample from."""
        highest = float(self.params["opacities"].detach().max().sigmoid())
        if not highest > self.strategy.min_opacity:
            raise InputError(
                "--strategy gsplat-mcmc cannot go on: every Gaussian is transparent, or some are not finite. "
                "Check the dataset with `splat-densify inspect`, or use --strategy score."
            )


@contextmanager
def seeded(device: torch.device, seed: int, update: int) -> Iterator[None]:
    """gsplat draws from the global generator. Seeded by update, it agrees across ranks and resumptions."""
    generator = (
        torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    )
    before = generator.get_state()
    generator.manual_seed((seed * 2_654_435_761 + update) % 2**32)
    try:
        yield
    finally:
        generator.set_state(before)

"""From gradients to new Gaussians: the clock, the rates, pooling, the opacity head and the average."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from splat_densify.method.blueprint import Blueprint
from splat_densify.method.engine import average
from splat_densify.method.engine.head import FoldedHead
from splat_densify.method.engine.moves import FusedMoves, step_each
from splat_densify.method.engine.pool import Pool
from splat_densify.method.engine.rows import param_of, rows_of
from splat_densify.optim.rmsprop.pooling import pooling
from splat_densify.optim.rmsprop.seen_rows import NAMES


class Engine:
    """Builds an optimiser for each of `params`, and makes every update of a run.

    Between updates, `params["opacities"]` holds plain logits, also after an error. Strategies may change the
    rows at any such time, through `optimizers`.

    Args:
        method: The run's length and numbers.
        params: The trained parameters under gsplat's names. It is live: strategies replace its entries.
        extent: The scene's size, of which the rate of the positions is a share.
        other_rates: The start rates of the parameters for which `method` has none.
        head: Whether to learn the opacity head.
        average_after: No update up to this one enters the average.
        add_ranks: Replaces tensors by their sums over several processes, each of which has its own views.
    """

    def __init__(
        self,
        method: Blueprint,
        params: Mapping[str, Tensor],
        extent: float,
        *,
        other_rates: Mapping[str, float] | None = None,
        head: bool = True,
        average_after: int = 0,
        add_ranks: Callable[[Sequence[Tensor]], None] | None = None,
    ) -> None:
        self.method, self.extent, self._add_ranks = method, extent, add_ranks
        self._other_rates = other_rates or {}
        self.done = 0
        """The number of updates made."""
        names = sorted((name for name in params if params[name].requires_grad), key=_stepping_order)
        self.factors = dict.fromkeys(names, 1.0)
        """On the scheduled rates. At zero, nothing changes that parameter."""
        self.optimizers = {name: method.build_optimizer(name, params, self.rate(name)) for name in names}
        if {"sh0", "shN"} <= {*names}:
            method.anchor(self.optimizers["sh0"], self.optimizers["shN"])
        self.head = (
            FoldedHead(method, self.optimizers["opacities"]) if head and "opacities" in names else None
        )
        self.pool, self.window = Pool(self.optimizers), method.build_average({}, not_before=average_after)
        self.skips_unseen = method.tuning.skip_unseen
        self._fused = FusedMoves(self.optimizers, self.head)

    def rate(self, name: str) -> float:
        """The scheduled rate of the next update."""
        start = self._other_rates[name] if name in self._other_rates else self.method.rate(name, self.extent)
        return start * self.method.rate_share(name, self.done)

    def is_idle(self, name: str) -> bool:
        return self.factors[name] == 0 or not param_of(self.optimizers[name]).requires_grad

    @torch.no_grad()
    def update(
        self, gradients: Mapping[str, Tensor], *, weight: float = 1.0, without: Collection[str] = ()
    ) -> bool:
        """Make an update from `gradients` and from what was added to the `pool` since the last one.

        `weight` multiplies them all, and those of the parameters in `without` are known to be zero. Returns
        whether the Gaussians have moved, which they do once for each pool.
        """
        self.pool.count += 1
        if moves := self.method.moves(self.done + 1):
            self._move(gradients, weight, without)
        else:
            self.pool.add(gradients)
        self.advance(self.done + 1)
        return moves

    @torch.no_grad()
    def amend(self, gradients: Mapping[str, Tensor]) -> None:
        """Use more gradients as a part of the last update."""
        if self.pool.count:
            self.pool.add(gradients)
        else:
            self.pool.count = 1
            self._move(gradients)

    @torch.no_grad()
    def advance(self, done: int) -> None:
        """Go on as if the updates up to `done` had been made, and had changed nothing."""
        before, self.done = self.done, done
        for name, optimizer in self.optimizers.items():
            if done <= self.window.start or self.is_idle(name):
                average.forget(rows_of(optimizer))
            else:
                average.advance(rows_of(optimizer), param_of(optimizer), self.window, before, done)
        self.write_rates()

    def write_rates(self, names: Collection[str] = ()) -> None:
        """Give the optimisers, or those with these names, the rates of the next update."""
        for name in names or self.optimizers:
            self.optimizers[name].param_groups[0].update(lr=self.rate(name) * self.factors[name])
        if self.head is not None:
            self.head.optimizer.param_groups[0].update(lr=self.rate("head") * self.factors["opacities"])

    @torch.no_grad()
    def gather_pool(self, keep: bool) -> None:
        """Leave the waiting gradients of all ranks to the one that is to `keep` them, as saving needs."""
        if self.pool.count and self._add_ranks is not None:
            self._sum_over_ranks(self.pool.buffers().grads)
            if not keep:
                self.pool.discard()

    def state_dict(self, with_head: bool = True) -> dict[str, Any]:
        """What the optimisers' own states lack."""
        own = {"done": self.done, "extent": self.extent, "waiting": self.pool.count}
        head = self.head.state_dict() if self.head is not None and with_head else {}
        return own | {"moves": self._fused.number} | head

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.done, self.extent = saved["done"], saved["extent"]
        self.pool.count, self._fused.number = saved["waiting"], saved["moves"]
        if self.head is not None and "head" in saved:
            self.head.load_state_dict(saved)

    def _move(self, last: Mapping[str, Tensor], weight: float = 1.0, without: Collection[str] = ()) -> None:
        method, pool, seen, sums = self.method, self.pool, self.pool.seen, self.pool.with_last(last)
        gradients = {name: sums[name] for name in sums if name not in without and not self.is_idle(name)}
        # A round reads every row, and so does a host that saves after one of the last two updates.
        everyone = method.rounds.due(self.done) or self.done + 2 >= method.updates
        fused, kept = self.skips_unseen and self._fused.serves(gradients), False
        heads = () if self.head is None else (self.head.optimizer,)
        try:
            if self._add_ranks is not None:
                self._sum_over_ranks(gradients)
            with pooling(pool.count, *self.optimizers.values(), *heads) as share:
                if fused:
                    lag = method.pool_size(self.done + 1) / pool.count
                    self._fused.move(gradients, seen, weight * share, everyone, lag)
                    gradients = {name: grad for name, grad in gradients.items() if name not in NAMES}
                elif gradients:
                    self._fused.forget()
                    pool.make_whole()
                if gradients:
                    step_each(self.optimizers, gradients, weight * share)
            if seen is not None and not everyone:
                sums["opacities"].zero_()  # the head reads all of its rows
                if not fused:
                    seen.zero_()
                kept = True
        finally:
            if self.head is not None:
                self.head.fold()
            if not kept:
                pool.discard()
            pool.count = 0

    def _sum_over_ranks(self, gradients: Mapping[str, Tensor]) -> None:
        assert self._add_ranks is not None
        self.pool.make_whole()
        seen = self.pool.seen
        self._add_ranks([*gradients.values(), *(() if seen is None else (seen,))])


def _stepping_order(name: str) -> int:
    return NAMES.index(name) if name in NAMES else len(NAMES)

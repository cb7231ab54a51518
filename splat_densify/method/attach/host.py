"""A host's calls of `step`, `state_dict` and `load_state_dict`, turned into those of the engine."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from splat_densify.densify.host import Optimizers, Params, holding_group
from splat_densify.errors import InputError
from splat_densify.method.attach.clock import Clock
from splat_densify.method.attach.rates import Rates, WatchedGroup
from splat_densify.method.blueprint import Blueprint
from splat_densify.method.engine import Engine, average
from splat_densify.method.engine.rows import param_of, rows_of
from splat_densify.stored.engine import OPTIMIZER_FORMAT, upgrade_optimizer

_GSPLATS_NAMES = {"features_dc": "sh0", "features_rest": "shN"}  # for nerfstudio's


class _Renamed(Mapping[str, Tensor]):
    """A host's live parameters under gsplat's names."""

    def __init__(self, params: Params) -> None:
        self._params = params
        self.theirs = {_GSPLATS_NAMES.get(name, name): name for name in params}

    def __getitem__(self, name: str) -> Tensor:
        return self._params[self.theirs[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.theirs)

    def __len__(self) -> int:
        return len(self.theirs)


@dataclass
class _Turn:
    """The `step()` calls of one update. It ends when the strategy is called, or an optimiser steps again."""

    usual: set[str]  # the optimisers that the last one stepped
    stepped: set[str] = field(default_factory=set)
    awaited: set[str] | None = None  # while handed-over gradients wait for those of others
    made: bool = False  # whether the engine has counted this update
    ended: bool = False


class Host:
    """Puts an engine's optimisers in the place of a host's. They keep this object alive.

    A host steps its optimisers one by one, and may clear each gradient before it steps the next. So a
    `step()` only hands its gradient over, and the last one that has a gradient makes the update. If the host
    leaves one out, as a GradScaler does after an overflow, the update is made when the host next calls.
    """

    def __init__(self, method: Blueprint, params: Params, optimizers: Optimizers, extent: float) -> None:
        self._params = _Renamed(params)
        other_rates = {
            name: float(group["lr"])
            for name, theirs in self._params.theirs.items()
            if not hasattr(method.tuning, f"{name}_rate")
            and (group := holding_group(optimizers.get(theirs), params[theirs]))
        }
        self._engine = engine = Engine(method, self._params, extent, other_rates=other_rates)
        self._clock, self._rates = (
            Clock(),
            {name: Rates(written=engine.rate(name)) for name in engine.optimizers},
        )
        self._live = {name: self._params[name] for name in engine.optimizers}  # at the last look
        self._turn = _Turn(set(engine.optimizers))
        self._fixed: dict[str, dict[str, Any]] = {}
        for name, optimizer in engine.optimizers.items():
            optimizers[self._params.theirs[name]] = optimizer
            self._take_over(name, optimizer)

    def _take_over(self, name: str, optimizer: Any) -> None:
        def step(_: Optimizer, closure: Any = None, **__: Any) -> Any:
            loss = None
            if callable(closure):  # with `visible_adam`, gsplat's trainer passes a mask in its place
                with torch.enable_grad():
                    loss = closure()
            self._step(name)
            return loss

        group = optimizer.param_groups[0]
        group.update(name=self._params.theirs[name], rate_factor=1.0)
        self._fixed[name] = {key: group[key] for key in ("momentum", "betas") if key in group}
        self._watch(name)
        optimizer.step = MethodType(step, optimizer)
        optimizer._step_supports_amp_scaling = False  # so that a GradScaler unscales, and skips, by itself
        optimizer.follow_params, optimizer.follow_step = partial(self._adopt, name), self._follow_step
        optimizer.register_state_dict_pre_hook(lambda _: self._before_saving(name))
        optimizer.register_state_dict_post_hook(lambda _, saved: self._save(name, saved))
        optimizer.register_load_state_dict_pre_hook(lambda _, saved: self._load(name, saved))
        optimizer.register_load_state_dict_post_hook(lambda _: self._watch(name))

    def _watch(self, name: str) -> None:
        groups, rates = self._engine.optimizers[name].param_groups, self._rates[name]
        groups[0] = WatchedGroup(groups[0], rates)
        rates.full = self._engine.rate(name) * float(groups[0]["rate_factor"])
        self._engine.factors[name] = rates.factor(groups[0])
        self._engine.write_rates([name])
        rates.follow(groups[0], self._engine.rate(name))

    @torch.no_grad()
    def _step(self, name: str) -> None:
        optimizers = self._engine.optimizers
        self._adopt(name)
        gradient = param_of(optimizers[name]).grad
        if self._turn.ended or name in self._turn.stepped:
            self._update({})
            self._turn = _Turn(self._turn.stepped or self._turn.usual)
        turn = self._turn
        if turn.awaited is None and (gradient is not None or not turn.made):
            for other in optimizers:
                self._adopt(other)
            due = turn.usual - turn.stepped
            turn.awaited = {other for other in due if param_of(optimizers[other]).grad is not None}
        self._check_rows(name)
        turn.stepped.add(name)
        if turn.awaited is not None:
            turn.awaited.discard(name)
            given = {} if gradient is None else {name: gradient}
            if turn.awaited:
                self._engine.pool.add(given)
            else:
                self._update(given)

    def _update(self, gradients: Mapping[str, Tensor]) -> None:
        """Make the update that the host has begun, if there is one. A second backward pass only amends it."""
        engine, turn = self._engine, self._turn
        if turn.awaited is None:
            return
        act, turn.awaited, turn.made = engine.amend if turn.made else engine.update, None, True
        try:
            with self._engines_turn():
                act(gradients)
        except InputError:
            engine.pool.discard()
            raise

    @torch.no_grad()
    def _follow_step(self, step: int) -> None:
        """The strategy calls this after the backward pass of each of the host's steps."""
        self._update({})
        engine, self._turn.ended = self._engine, True
        if (due := self._clock.due(step, engine.done)) > engine.done:
            with self._engines_turn():
                engine.advance(due)

    @contextmanager
    def _engines_turn(self) -> Iterator[None]:
        """Take note of what the host has changed since the engine last acted."""
        engine, before = self._engine, self._engine.done
        for name, optimizer in engine.optimizers.items():
            self._adopt(name)
            self._check_rows(name)
            group = optimizer.param_groups[0]
            engine.factors[name] = self._rates[name].factor(group)
            group.update(self._fixed[name])
            average.forget_changed_rows(rows_of(optimizer), param_of(optimizer))
        engine.write_rates()
        try:
            yield
        finally:
            for name, optimizer in engine.optimizers.items():
                self._rates[name].follow(optimizer.param_groups[0], engine.rate(name))
                average.mark_rows(rows_of(optimizer), param_of(optimizer))
        window = engine.window
        if window.start <= before < window.end - 1 <= engine.done and all(
            map(engine.is_idle, engine.factors)
        ):
            warnings.warn(
                "The Gaussians were frozen before the end of the run, so they were not averaged. Give Method "
                "the number of updates until they freeze.",
                stacklevel=2,
            )

    def _adopt(self, name: str) -> None:
        """Follow a parameter that the host has replaced in `params` without telling its optimiser."""
        optimizer = self._engine.optimizers[name]
        if len(optimizer.param_groups) != 1 or len(optimizer.param_groups[0]["params"]) != 1:
            raise InputError(
                f"The optimiser of {self._params.theirs[name]!r} has been given a further parameter, which "
                "Method cannot schedule or average. Give that parameter an optimiser of its own."
            )
        held, states = param_of(optimizer), optimizer.state
        live = self._params.get(name, held)
        in_use = held.grad is not None and live.grad is None  # the host has left `params` behind
        if live is not self._live[name] and live is not held and not in_use:
            optimizer.param_groups[0]["params"] = [live]
            if states.get(held) and _fits(states[held], live):
                states[live] = states[held]
        self._live[name] = live
        for old in [key for key in states if key is not param_of(optimizer)]:
            del states[old]  # or `state_dict` would fail

    def _check_rows(self, name: str) -> None:
        optimizer = self._engine.optimizers[name]
        if not _fits(rows_of(optimizer), param_of(optimizer)):
            raise InputError(
                f"params[{self._params.theirs[name]!r}] has {len(param_of(optimizer)):,} rows, but its "
                "optimiser's state has another number. Change the rows with strategy.insert() and "
                "strategy.remove(), and load a checkpoint's Gaussians together with its optimisers."
            )

    def _before_saving(self, name: str) -> None:
        self._adopt(name)
        self._update({})

    def _save(self, name: str, saved: dict[str, Any]) -> None:
        ours = self._engine.state_dict(with_head=name == "opacities")
        saved["method"] = ours | {"format": OPTIMIZER_FORMAT, "rates": asdict(self._rates[name])}

    def _load(self, name: str, saved: dict[str, Any]) -> dict[str, Any]:
        """Takes our part of `saved`, and returns the rest as the optimiser should load it."""
        engine, theirs = self._engine, self._params.theirs[name]
        if "method" not in saved:
            raise InputError(
                f"The saved optimiser of {theirs!r} comes from a run without Method.attach(). Resume it "
                "without, or load only the Gaussians and attach with start=False."
            )
        saved = upgrade_optimizer(saved, theirs, engine.extent)
        self._adopt(name)
        engine.load_state_dict(saved["method"])
        self._rates[name], self._clock = Rates(**saved["method"]["rates"]), Clock()
        self._turn = _Turn(set(engine.optimizers))
        group = engine.optimizers[name].param_groups[0]
        kept = {key: group[key] for key in group.keys() & {"initial_lr", "name"}}
        return saved | {"param_groups": [kept | saved["param_groups"][0]]}


def _fits(state: dict[str, Tensor], param: Tensor) -> bool:
    return all(len(tensor) == len(param) for tensor in state.values() if tensor.dim())

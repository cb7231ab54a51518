"""Holding the rows that a host has frozen, whichever optimiser steps them.

Rounds leave these rows alone by themselves. Here, hooks on each optimiser take their gradients away before
a step, and put their values back after it, since momentum, weight decay and the opacity head would move them.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import Optimizer

from splat_densify.densify.host import Optimizers, Params, State, optimizer_rows, per_gaussian
from splat_densify.errors import InputError

_ALSO_MOVES = {"shN": "sh0", "features_rest": "features_dc"}  # by the anchored step


def frozen_rows(state: State, means: Tensor) -> Tensor:
    """[N] bool."""
    if state.get("frozen") is None:
        return torch.zeros(len(means), dtype=torch.bool, device=means.device)
    _check_size(state, means)
    return state["frozen"].to(means.device) > 0


@torch.no_grad()
def set_frozen(params: Params, optimizers: Optimizers, state: State, mask: Tensor | None) -> None:
    """Rows that freeze or thaw forget their optimiser state, which describes a training that has ended."""
    means = params["means"]
    before = state["frozen"] if per_gaussian(state.get("frozen"), len(means)) else None
    state["frozen"] = None if mask is None else mask.float()
    touched = frozen_rows(state, means) | frozen_rows({"frozen": before}, means)
    for name in params.keys() & optimizers.keys():
        for value in optimizer_rows(optimizers[name], params[name]):
            value[touched.to(value.device)] = 0
    guard(params, optimizers, state)


def guard(params: Params, optimizers: Optimizers, state: State) -> None:
    """Bring the hooks in line with `state`. Hosts may load a state or replace an optimiser at any time."""
    frozen = state.get("frozen") is not None
    if frozen:
        _check_size(state, params["means"])
    if frozen or _GUARDS:
        for name in params.keys() & optimizers.keys():
            optimizer = optimizers[name]
            if optimizer in _GUARDS and not (frozen and _GUARDS[optimizer].serves(params, state)):
                _GUARDS.pop(optimizer).release()
            if frozen and optimizer not in _GUARDS:
                names = [key for key in params if optimizers.get(key) is optimizer]
                _GUARDS[optimizer] = _Guard(names, params, optimizer, state)
    _hold_head(state, frozen)


def _hold_head(state: State, frozen: bool) -> None:
    """A head that the host trains itself scales every opacity, so it rests while any row is frozen."""
    if (head := state.get("opacity_head")) is None:
        return
    if frozen and head.scale.requires_grad:
        head.scale.requires_grad_(False).grad = None
        state["head_held"] = True
    elif not frozen and state.pop("head_held", False):
        head.scale.requires_grad_(True)


def _check_size(state: State, means: Tensor) -> None:
    if len(state["frozen"]) != len(means):
        raise InputError(
            f"freeze() marked rows among {len(state['frozen']):,} Gaussians, but params now holds "
            f"{len(means):,}. Change the rows with strategy.insert() and strategy.remove(), or freeze again."
        )


class _Guard:
    def __init__(self, names: list[str], params: Params, optimizer: Optimizer, state: State) -> None:
        self._names, self._params, self._state = names, params, state
        self._column: Tensor | None = None
        self._values: dict[str, Tensor] = {}
        first: Any = optimizer.register_step_pre_hook(self._before_step)
        first.hooks_dict_ref().move_to_end(first.id, last=False)  # before `Method` unfolds the opacities
        self._hooks = first, optimizer.register_step_post_hook(self._after_step)

    def serves(self, params: Params, state: State) -> bool:
        return self._params is params and self._state is state

    def release(self) -> None:
        for hook in self._hooks:
            hook.remove()

    @torch.no_grad()
    def _before_step(self, *_: Any) -> None:
        params, state = self._params, self._state
        if state.get("frozen") is None:
            return
        _check_size(state, params["means"])
        if state["frozen"] is not self._column:  # finding the rows waits for the device, so do it once
            self._column, self._rows = state["frozen"], frozen_rows(state, params["means"]).nonzero()[:, 0]
        moved = {*self._names, *(_ALSO_MOVES.get(name, name) for name in self._names)} & params.keys()
        self._values = {name: params[name].index_select(0, self._rows) for name in moved}
        for name in self._names:
            if (gradient := params[name].grad) is None:
                continue
            if gradient.is_sparse:
                gradient = params[name].grad = gradient.coalesce()
                gradient.values()[frozen_rows(state, gradient)[gradient.indices()[0]]] = 0
            else:
                gradient.index_fill_(0, self._rows, 0)

    @torch.no_grad()
    def _after_step(self, *_: Any) -> None:
        for name, values in self._values.items():
            self._params[name].index_copy_(0, self._rows, values)
        self._values = {}


_GUARDS: "WeakKeyDictionary[Optimizer, _Guard]" = WeakKeyDictionary()

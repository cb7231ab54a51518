"""The hooks on the optimiser of one parameter."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from splat_densify.errors import InputError
from splat_densify.method.blueprint import Blueprint
from splat_densify.method.driving.earlier import EarlierRun
from splat_densify.method.driving.head import FoldedHead
from splat_densify.method.driving.pool import Pool
from splat_densify.method.driving.rates import Curve, Group, Rates
from splat_densify.optim import row_means

TUNED_AS = {"features_dc": "sh0", "features_rest": "shN"}  # nerfstudio's names
FORMAT = 2
"""Of `state_dict()["method"]`. Format 1 has no number, no extent and no rates, and one mean for all rows."""


class Driver:
    """Sets the rate, learns the head and averages. The hooks keep this object alive.

    Some hosts save their result before the last update and some after it. So the mean is written into the
    parameter after the last update but one, and again after the last, which is one more sample of it.
    """

    def __init__(
        self,
        method: Blueprint,
        name: str,
        params: Mapping[str, Tensor],
        optimizer: Optimizer,
        extent: float,
        earlier: EarlierRun,
    ) -> None:
        self.optimizer, self.done = optimizer, 0
        self.also_moves: Driver | None = None  # the anchored step of shN changes sh0
        self._method, self._name, self._params, self._extent = method, name, params, extent
        self._earlier, self._pool = earlier, Pool(optimizer)
        self._live = params[name]  # at the last look
        self._rates = Rates(Curve(method, name, self._group["lr"]), name, self._group)
        self._head = FoldedHead(method, params[name]) if name == "opacities" else None
        self._window = method.build_average({})
        self._set_aside: Tensor | None = None  # a gradient that must not be used
        self._settled: Tensor | None = None  # the finished mean of `also_moves`
        optimizer.follow_params = self._adopt  # type: ignore[attr-defined]
        optimizer.register_step_pre_hook(self._before_step)
        optimizer.register_step_post_hook(self._after_step)
        optimizer.register_state_dict_pre_hook(self._adopt)
        optimizer.register_state_dict_post_hook(self._save)
        optimizer.register_load_state_dict_pre_hook(self._load)
        optimizer.register_load_state_dict_post_hook(self._loaded)

    @property
    def missed_average(self) -> bool:
        return self._idle and self._window.start < self._window.end

    @torch.no_grad()
    def catch_up(self, done: int) -> None:
        """Go on as if the updates up to `done` had been made, and had changed nothing."""
        if done > self.done:
            self._adopt()
            row_means.forget_changed_rows(self._state, self._param)
            self._advance(done)

    @property
    def _group(self) -> Group:
        return self.optimizer.param_groups[0]

    @property
    def _param(self) -> Tensor:
        return self._group["params"][0]

    @property
    def _state(self) -> dict[str, Tensor]:
        return self.optimizer.state.get(self._param, {})

    @property
    def _idle(self) -> bool:
        return self._rates.factor(self._group) == 0 or not self._param.requires_grad

    def _adopt(self, *_: Any) -> None:
        """Follow a parameter that the host has replaced in `params` without telling its optimiser."""
        if [len(group["params"]) for group in self.optimizer.param_groups] != [1]:
            raise InputError(
                f"The optimiser of {self._name!r} has been given a further parameter, which Method cannot "
                "schedule or average. Give that parameter an optimiser of its own."
            )
        live, held, states = self._params.get(self._name, self._param), self._param, self.optimizer.state
        in_use = held.grad is not None and live.grad is None  # the host has left `params` behind
        if live is not self._live and live is not held and not in_use:
            self._group["params"] = [live]
            if states.get(held) and _fits(states[held], live):
                states[live] = states[held]
        self._live = live
        for old in [key for key in states if key is not self._param]:
            del states[old]  # or `state_dict` would fail

    def _check_rows(self) -> None:
        if not _fits(self._state, self._param):
            raise InputError(
                f"params[{self._name!r}] has {len(self._param):,} rows, but its optimiser's state has "
                "another number. Change the rows with strategy.insert() and strategy.remove(), and load a "
                "checkpoint's Gaussians together with its optimisers."
            )

    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # With `visible_adam`, gsplat's trainer passes a mask in the place of the closure.
        closure = next((arg for arg in (*args[1:], kwargs.get("closure")) if callable(arg)), None)
        if closure is not None:  # now, since it must see the folded opacities
            with torch.enable_grad():
                loss = closure()
        self._prepare()
        return args[:1], {} if closure is None else {"closure": lambda: loss}

    @torch.no_grad()
    def _prepare(self) -> None:
        self._pool.after_step()  # if the last one raised
        self._adopt()
        self._check_rows()
        self._rates.write(self._group, self.done)
        param = self._param
        if idle := self._idle:
            self._pool.forget(param)
        if idle or self._pool.waits(param, self._method.pooled(self.done + 1)):
            self._set_aside, param.grad = param.grad, None
        row_means.forget_changed_rows(self._state, param)
        if self._head is not None:
            self._head.unfold(param, self.optimizer)
        if (other := self.also_moves) is not None and self._window.start < self._window.end:
            row_means.forget_changed_rows(other._state, other._param)
            if self.done < self._window.end and other.done >= self._window.end - 1:
                self._settled = other._param.clone()

    @torch.no_grad()
    def _after_step(self, *_: Any) -> None:
        self._pool.after_step()
        if self._head is not None:
            self._head.step_and_fold(self._param, self.done, self._rates.factor(self._group))
        if self._set_aside is not None:
            self._param.grad, self._set_aside = self._set_aside, None
        if (other := self.also_moves) is not None:
            if self._settled is not None:
                other._param.copy_(self._settled)
                self._settled = None
            row_means.mark_rows(other._state, other._param)
        self._advance(self.done + 1)

    def _advance(self, done: int) -> None:
        before, self.done = self.done, done
        state, param, window = self._state, self._param, self._window
        if state and not self._idle and window.start < done and before < window.end:
            closing = done >= window.end - 1
            if closing or any(map(window.samples, range(before + 1, done + 1))):
                row_means.add_sample(state, param)
            if closing:
                row_means.write_mean(state, param)
            row_means.mark_rows(state, param)
        if self._idle or not window.start < done < window.end:
            row_means.forget(state)
        self._rates.write(self._group, done)

    def _save(self, optimizer: Optimizer, saved: dict[str, Any]) -> None:
        saved["method"] = {
            **{"format": FORMAT, "done": self.done, "extent": self._extent},
            "rates": self._rates.state_dict(),
            "earlier_numbers": self._method is self._earlier.then,
            **({} if self._head is None else self._head.state_dict()),
        }

    def _load(self, optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
        """Takes our part of `saved`, and returns the rest as the optimiser should load it."""
        if "method" not in saved:
            raise InputError(
                f"The saved optimiser of {self._name!r} comes from a run without Method.attach(). Resume it "
                "without, or load only the Gaussians and attach with start=False."
            )
        if (number := saved["method"].get("format", 1)) > FORMAT:
            raise InputError(
                f"The saved optimiser of {self._name!r} has format {number}, and this version reads up to "
                f"{FORMAT}. Upgrade splat-densify to resume it."
            )
        self._adopt()
        if saved["method"].get("earlier_numbers", True):
            self._follow(self._earlier.resume())
        saved = self._upgraded(saved) if number == 1 else saved
        ours = saved["method"]
        self.done, self._extent = ours["done"], ours["extent"]
        self._rates.load_state_dict(ours["rates"])
        if self._name == "means":
            self._rates.curve = Curve(self._method, "means", self._method.rate("means", self._extent))
        if self._head is not None:
            self._head.load_state_dict(ours)
        scheduled = {key: self._group[key] for key in self._group.keys() & {"initial_lr"}}
        return saved | {"param_groups": [scheduled | saved["param_groups"][0]]}

    def _follow(self, method: Blueprint) -> None:
        name, rate = TUNED_AS.get(self._name, self._name), self._rates.curve(0)
        if hasattr(method.tuning, f"{name}_rate"):
            rate = method.rate(name, self._extent)
        self._method, self._window = method, method.build_average({})
        self._rates.curve = Curve(method, self._name, rate)

    def _loaded(self, optimizer: Optimizer) -> None:
        self._rates.write(self._group, self.done)

    def _upgraded(self, saved: dict[str, Any]) -> dict[str, Any]:
        """From format 1."""
        ours, group = saved["method"], saved["param_groups"][0] | {"rate_factor": 1.0}
        state = {index: dict(tensors) for index, tensors in saved["state"].items()}
        if state and (mean := ours["average"]["means"].get(self._name)) is not None:
            row_means.begin(state[0], mean.clone(), ours["average"]["count"])
        ours = ours | {"done": ours["schedule"]["last_epoch"], "extent": self._extent}
        # If the schedule has the same shape as then, the first rate gives the extent away.
        curve, first = self._rates.curve, group["initial_lr"]
        if self._name == "means" and first > 0 and curve(0) > 0:
            then, now = ours["schedule"]["_last_lr"][0] / first, curve(ours["done"]) / curve(0)
            if math.isclose(then, now):
                ours["extent"] = first / self._method.rate("means", 1.0)
        ours["rates"] = {"by_hand": 1.0, "written": group["lr"], "unlowered": group["lr"]}
        return {"state": state, "param_groups": [group], "method": ours}


def _fits(state: dict[str, Tensor], param: Tensor) -> bool:
    return all(len(tensor) == len(param) for tensor in state.values() if tensor.dim())

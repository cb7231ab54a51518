"""RMSprop for parameters whose rows are born and removed during training."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from splat_densify.errors import InputError
from splat_densify.optim.rmsprop.rules import Anchored, Group, Model, OwnAxes, Rule, State, own_rules
from splat_densify.stored.rmsprop import upgrade_rmsprop

DRIFT_ALPHA = 0.97


class RMSprop(torch.optim.Optimizer):
    """RMSprop (Tieleman and Hinton, 2012) with the rate before the momentum buffer and a per-row warm-up.

        g += weight_decay * p
        v = alpha * v + (1 - alpha) * g^2
        m = alpha * m + (1 - alpha) * g                       if centered, else m = 0
        s = max(v - m^2, 0) / (1 - alpha^age)^warmup
        u = lr * g / (sqrt(s) + eps)
        d = drift_alpha * d + (1 - drift_alpha) * u
        buf = momentum * buf + (u + drift * d) / sqrt(1 + drift)
        p -= buf

    Unlike in torch, the rate enters before the buffer, so a reset of the rate ramps up and does not jump.

    `drift` lengthens the steps on which many views agree, and shortens those that one view alone asks for.
    It is a form of quasi-hyperbolic momentum (Ma and Yarats, 2019).

    `age` counts the steps that a row has taken, this one included. A new row's first step is
    `(1 - alpha)^((warmup - 1) / 2)` times the rate: for alpha 0.999, 32 times at warmup 0, 8 times at 0.4
    and once at 1, which is Adam's bias correction. Every state tensor has the parameter's rows and
    starts at zero, so that gsplat's duplicate, split, remove and relocate keep it right.

    With `max_step`, no number changes by more than that in one step. Along own axes, no position moves
    further than that multiple of its Gaussian's longest scale.

    A sparse gradient advances only the rows that it names.

    For positions [N, 3], `own_axes` is the model: a mapping that always holds the current "quats" and log
    "scales". The gradient is then turned into each Gaussian's axes, and the step along each is multiplied
    by `(scale / typical scale)^axes_power`, at least 0.5, and turned back. Quaternions [N, 4] are
    turned about those axes; see `own_turns.py`.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        warmup: float = 0.0,
        own_axes: Model | None = None,
        axes_power: float = 0.5,
        drift: float = 0.0,
        drift_alpha: float = DRIFT_ALPHA,
        max_step: float = 0.0,
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        defaults = {**numbers, "warmup": warmup, "drift": drift, "drift_alpha": drift_alpha}
        defaults["max_step"] = max_step
        super().__init__(params, {**_checked(defaults), "centered": bool(centered)})
        if not 0 <= axes_power <= 1:
            raise InputError(f"RMSprop's axes_power must lie in [0, 1], but is {axes_power}.")
        self._rules = own_rules(own_axes, float(axes_power))
        self._anchoring: Anchored | None = None

    @property
    def axes_power(self) -> float | None:
        """None without `own_axes`."""
        return rule.power if isinstance(rule := self._rules[None], OwnAxes) else None

    @property
    def anchor(self) -> torch.optim.Optimizer | None:
        """What `anchor_to` was given."""
        return None if self._anchoring is None else self._anchoring.sh0

    def anchor_to(self, sh0: "RMSprop | None", *, strict: bool = False) -> None:
        """For the optimiser of `shN`: its steps leave each Gaussian's mean colour alone. None ends that.

        `sh0` is the optimiser of the constant colour, which these steps then change too; see `anchor.py`.
        Step it first, as gsplat and nerfstudio do. With `strict`, a step that does not follow one of `sh0`
        is a plain step. So is every step while `sh0` has a rate of zero or needs no gradient.
        """
        if sh0 is not None and not (isinstance(sh0, RMSprop) and sh0 is not self and _holds_one(sh0, self)):
            raise InputError(
                "anchor_to needs two RMSprop optimisers, one for shN and one for sh0, each alone."
            )
        if self._anchoring is not None:
            self._anchoring.release()
        self._anchoring = None if sh0 is None else Anchored(sh0, self, strict)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rules": self._rules, "_anchoring": self._anchoring}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade_rmsprop(self, own_rules)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group({**param_group, **_checked(param_group)})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient, and return what `closure` returns."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    self._rule_of(param).step(param, param.grad, self._plain_state(param, group), group)
        return loss

    def _rule_of(self, param: Tensor) -> Rule[Any]:
        if self._anchoring is not None and self._anchoring.applies(param):
            return self._anchoring
        return self._rules.get(tuple(param.shape[1:]), self._rules[None])

    def state_of(self, param: Tensor, group: Group) -> State:
        """All the state that a step of `param` can need. What is missing starts at zero."""
        state = self._plain_state(param, group)
        return state if self._anchoring is None else self._anchoring.completed(param, state)

    def _plain_state(self, param: Tensor, group: Group) -> State:
        state = self.state[param]
        needs = {"square_avg": True, "grad_avg": group["centered"]}
        needs |= {"momentum_buffer": group["momentum"], "drift": group["drift"]}
        for name, needed in needs.items():
            if needed and name not in state:
                state[name] = torch.zeros_like(param)
        if group["warmup"] and "age" not in state:
            state["age"] = param.new_zeros(
                param.shape[:1], dtype=torch.promote_types(param.dtype, torch.float)
            )
        if state["square_avg"].shape != param.shape:
            raise InputError(
                f"RMSprop's state has shape {tuple(state['square_avg'].shape)}, but its parameter has "
                f"{tuple(param.shape)}. Load the saved parameters first, then build and load the optimiser."
            )
        return state


def make_optimizers(
    params: Model, rates: Mapping[str, float], *, own_axes: bool = False, **rmsprop_options: Any
) -> dict[str, RMSprop]:
    """One RMSprop for each trainable parameter, under its name, as gsplat's strategies expect.

    The options default to what suits Gaussians: `alpha=0.999, eps=1e-15, warmup=0.4`. With `own_axes`,
    "means" steps along each Gaussian's own axes, and "quats" turns about them.
    """
    trainable = {name: param for name, param in params.items() if param.requires_grad}
    if missing := [name for name in trainable if name not in rates]:
        raise InputError(f"No rate for the parameters {missing}. Add them to `rates`, or freeze them.")
    if unknown := [name for name in rates if name not in params]:
        raise InputError(f"The rates {unknown} name no parameter. The parameters are {list(params)}.")
    options = {"alpha": 0.999, "eps": 1e-15, "warmup": 0.4, **rmsprop_options}
    return {
        name: RMSprop(
            [{"params": [param], "name": name}],
            rates[name],
            own_axes=params if own_axes and name in ("means", "quats") else None,
            **options,
        )
        for name, param in trainable.items()
    }


def _checked(settings: Group) -> dict[str, float]:
    """The numeric settings as Python floats: a NumPy scalar would break `torch.load(weights_only=True)`."""
    limits = dict.fromkeys(("lr", "eps", "weight_decay", "warmup", "drift", "max_step"), math.inf)
    limits |= dict.fromkeys(("alpha", "momentum", "drift_alpha"), 1)
    numbers = {name: float(settings[name]) for name in limits if name in settings}
    for name, value in numbers.items():
        if not 0 <= value < limits[name]:
            raise InputError(f"RMSprop's {name} must lie in [0, {limits[name]}), but is {value}.")
    return numbers


def _holds_one(*optimizers: RMSprop) -> bool:
    return all([len(group["params"]) for group in each.param_groups] == [1] for each in optimizers)

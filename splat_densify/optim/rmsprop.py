"""RMSprop for parameters whose rows are born and removed during training."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from splat_densify.errors import InputError

from .own_axes import Axes, own_axes_step, typical_scale
from .rmsprop_step import dense_step

_Group = dict[str, Any]
_State = dict[str, Tensor]
_Model = Mapping[str, Tensor] | torch.nn.ParameterDict


class RMSprop(torch.optim.Optimizer):
    """RMSprop (Tieleman and Hinton, 2012) with the rate before the momentum buffer and a per-row warm-up.

        g += weight_decay * p
        v = alpha * v + (1 - alpha) * g^2
        m = alpha * m + (1 - alpha) * g                       if centered, else m = 0
        s = max(v - m^2, 0) / (1 - alpha^age)^warmup
        buf = momentum * buf + lr * g / (sqrt(s) + eps)
        p -= buf

    Unlike in torch, the rate enters before the buffer, so a reset of the rate ramps up and does not jump.

    `age` counts the steps that a row has taken, this one included. A new row's first step is
    `(1 - alpha)^((warmup - 1) / 2)` times the rate: for alpha 0.999, 32 times at warmup 0, 8 times at 0.4
    and once at 1, which is Adam's bias correction. Every state tensor has the parameter's rows and
    starts at zero, so that gsplat's duplicate, split, remove and relocate keep it right.

    A sparse gradient advances only the rows that it names.

    For positions [N, 3], `own_axes` is the model: a mapping that always holds the current "quats" and log
    "scales". The gradient is then turned into each Gaussian's axes, and the step along each is multiplied
    by `(scale / typical scale)^axes_power`, at least 0.5, and turned back.
    """

    _own_axes: _Model | None = None  # an optimiser pickled by an earlier version has none

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[_Group],
        lr: float,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        warmup: float = 0.0,
        own_axes: _Model | None = None,
        axes_power: float = 0.5,
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        defaults = {**numbers, "warmup": warmup}
        super().__init__(params, {**_checked(defaults), "centered": bool(centered)})
        if not 0 <= axes_power <= 1:
            raise InputError(f"RMSprop's axes_power must lie in [0, 1], but is {axes_power}.")
        self._own_axes, self._axes_power = own_axes, float(axes_power)

    def __getstate__(self) -> dict[str, Any]:
        if self._own_axes is None:
            return super().__getstate__()
        return super().__getstate__() | {"_own_axes": self._own_axes, "_axes_power": self._axes_power}

    def add_param_group(self, param_group: _Group) -> None:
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
                    step = _sparse_step if param.grad.is_sparse else _dense_step
                    axes = self._axes_of(param)
                    step(param.detach(), param.grad.detach(), self._state_of(param, group), group, axes)
        return loss

    def _axes_of(self, param: Tensor) -> Axes | None:
        if (model := self._own_axes) is None:
            return None
        shapes = [tuple(model[name].shape) if name in model else None for name in ("quats", "scales")]
        if param.shape[1:] != (3,) or shapes != [(len(param), 4), (len(param), 3)]:
            raise InputError(
                f"own_axes needs positions [N, 3], 'quats' [N, 4] and 'scales' [N, 3], but they are "
                f"{tuple(param.shape)}, {shapes[0]} and {shapes[1]}. Pass the same params that the strategy "
                "changes, not a copy."
            )
        scales = model["scales"].detach()
        return Axes(model["quats"].detach(), scales, typical_scale(scales), self._axes_power)

    def _state_of(self, param: Tensor, group: _Group) -> _State:
        state = self.state[param]
        needs = {"square_avg": True, "grad_avg": group["centered"], "momentum_buffer": group["momentum"]}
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
    params: _Model, rates: Mapping[str, float], *, own_axes: bool = False, **rmsprop_options: Any
) -> dict[str, RMSprop]:
    """One RMSprop for each trainable parameter, under its name, as gsplat's strategies expect.

    The options default to what suits Gaussians: `alpha=0.999, eps=1e-15, warmup=0.4`. With `own_axes`,
    "means" steps along each Gaussian's own axes.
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
            own_axes=params if own_axes and name == "means" else None,
            **options,
        )
        for name, param in trainable.items()
    }


def _checked(settings: _Group) -> dict[str, float]:
    """The numeric settings as Python floats: a NumPy scalar would break `torch.load(weights_only=True)`."""
    limits = dict.fromkeys(("lr", "eps", "weight_decay", "warmup"), math.inf) | {"alpha": 1, "momentum": 1}
    numbers = {name: float(settings[name]) for name in limits if name in settings}
    for name, value in numbers.items():
        if not 0 <= value < limits[name]:
            raise InputError(f"RMSprop's {name} must lie in [0, {limits[name]}), but is {value}.")
    return numbers


def _dense_step(param: Tensor, grad: Tensor, state: _State, group: _Group, axes: Axes | None) -> None:
    if axes is None:
        dense_step(param, grad, state, group)
    else:
        own_axes_step(param, grad, state, group, axes)


def _sparse_step(param: Tensor, grad: Tensor, state: _State, group: _Group, axes: Axes | None) -> None:
    grad = grad.coalesce()
    rows, values = grad.indices()[0], grad.values()
    if grad.sparse_dim() > 1:
        rows = rows.unique_consecutive()
        values = grad.to_dense()[rows]
    param_rows, state_rows = param[rows], {name: tensor[rows] for name, tensor in state.items()}
    if axes is not None:
        axes = axes._replace(quats=axes.quats[rows], log_scales=axes.log_scales[rows])
    _dense_step(param_rows, values, state_rows, group, axes)
    param.index_copy_(0, rows, param_rows)
    for name, tensor in state.items():
        tensor.index_copy_(0, rows, state_rows[name])

"""RMSprop for parameters whose rows are born and removed during training."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from splat_densify.errors import InputError
from splat_densify.optim.rmsprop.anchor import Anchor, anchored_step
from splat_densify.optim.rmsprop.own_axes import Axes, own_axes_step, typical_scale
from splat_densify.optim.rmsprop.own_turns import own_turns_step
from splat_densify.optim.rmsprop.plain import dense_step

_Group = dict[str, Any]
_State = dict[str, Tensor]
_Model = Mapping[str, Tensor] | torch.nn.ParameterDict
_Guide = Axes | Anchor | Tensor | None  # what steers a step: of positions, of `shN`, of rotations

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

    A sparse gradient advances only the rows that it names.

    For positions [N, 3], `own_axes` is the model: a mapping that always holds the current "quats" and log
    "scales". The gradient is then turned into each Gaussian's axes, and the step along each is multiplied
    by `(scale / typical scale)^axes_power`, at least 0.5, and turned back. Quaternions [N, 4] are
    turned about those axes; see `own_turns.py`.
    """

    # An optimiser that an earlier version pickled has none of these.
    _own_axes: _Model | None = None
    _anchor: "RMSprop | None" = None
    _anchored: "RMSprop | None" = None  # the optimiser that is anchored to this one
    _kept: tuple[Tensor, Tensor] | None = None  # that one's gradient, and ours from the same backward pass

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
        drift: float = 0.0,
        drift_alpha: float = DRIFT_ALPHA,
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        defaults = {**numbers, "warmup": warmup, "drift": drift, "drift_alpha": drift_alpha}
        super().__init__(params, {**_checked(defaults), "centered": bool(centered)})
        if not 0 <= axes_power <= 1:
            raise InputError(f"RMSprop's axes_power must lie in [0, 1], but is {axes_power}.")
        self._own_axes, self._axes_power = own_axes, float(axes_power)

    def anchor_to(self, sh0: "RMSprop | None") -> None:
        """For the optimiser of `shN`: its steps leave each Gaussian's mean colour alone. None ends that.

        `sh0` is the optimiser of the constant colour, which these steps then change too; see `anchor.py`.
        Step it first, as gsplat and nerfstudio do.
        """
        if sh0 is not None and not (isinstance(sh0, RMSprop) and sh0 is not self and _holds_one(sh0, self)):
            raise InputError(
                "anchor_to needs two RMSprop optimisers, one for shN and one for sh0, each alone."
            )
        for other, anchored in (self._anchor, None), (sh0, self):
            if other is not None:
                other._anchored, other._kept = anchored, None
        self._anchor = sh0

    def __getstate__(self) -> dict[str, Any]:
        names = "_own_axes", "_axes_power", "_anchor", "_anchored"
        return super().__getstate__() | {name: vars(self)[name] for name in names if name in vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` ends here too. What an earlier version saved has no drift."""
        super().__setstate__(state)
        for group in self.defaults, *self.param_groups:
            group.setdefault("drift", 0.0)
            group.setdefault("drift_alpha", DRIFT_ALPHA)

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
                    guide = self._anchor_of(param) or self._axes_of(param)
                    state = self._state_of(param, group, guide)
                    step(param.detach(), param.grad.detach(), state, group, guide)
                    self._keep_gradient(param.grad)
        return loss

    def _keep_gradient(self, grad: Tensor) -> None:
        """Hosts clear each gradient before they step the next optimiser, which may need this one."""
        if self._anchored is not None:
            theirs = self._anchored.param_groups[0]["params"][0].grad
            self._kept = None if theirs is None else (theirs, grad.detach().clone())

    def _anchor_of(self, param: Tensor) -> Anchor | None:
        if (other := self._anchor) is None:
            return None
        (sh0,) = other.param_groups[0]["params"]
        kept, other._kept = other._kept, None
        grad = kept[1] if kept is not None and kept[0] is param.grad else sh0.grad
        if grad is None:
            return None
        if param.dim() != 3 or param.shape[2] != 3 or sh0.shape not in ((len(param), 1, 3), (len(param), 3)):
            raise InputError(
                f"anchor_to needs shN [N, K, 3] and sh0 [N, 1, 3], but they are {tuple(param.shape)} and "
                f"{tuple(sh0.shape)}. Call it on the optimiser of shN, with that of sh0."
            )
        return Anchor(sh0.detach().view(-1, 1, 3), grad.detach().to_dense().view(-1, 1, 3))

    def _axes_of(self, param: Tensor) -> Axes | Tensor | None:
        if (model := self._own_axes) is None:
            return None
        shapes = [tuple(model[name].shape) if name in model else None for name in ("quats", "scales")]
        if param.shape[1:] not in ((3,), (4,)) or shapes != [(len(param), 4), (len(param), 3)]:
            raise InputError(
                f"own_axes needs positions or rotations, 'quats' [N, 4] and 'scales' [N, 3], but they are "
                f"{tuple(param.shape)}, {shapes[0]} and {shapes[1]}. Pass the same params that the strategy "
                "changes, not a copy."
            )
        scales = model["scales"].detach()
        if param.shape[1] == 4:
            return scales
        return Axes(model["quats"].detach(), scales, typical_scale(scales), self._axes_power)

    def _state_of(self, param: Tensor, group: _Group, guide: _Guide) -> _State:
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
        if isinstance(guide, Anchor) and "anchor_slopes" not in state:
            state["anchor_slopes"] = param.new_zeros(param.shape[:2])
            state["anchor_weight"] = param.new_zeros(len(param))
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


def _checked(settings: _Group) -> dict[str, float]:
    """The numeric settings as Python floats: a NumPy scalar would break `torch.load(weights_only=True)`."""
    limits = dict.fromkeys(("lr", "eps", "weight_decay", "warmup", "drift"), math.inf)
    limits |= dict.fromkeys(("alpha", "momentum", "drift_alpha"), 1)
    numbers = {name: float(settings[name]) for name in limits if name in settings}
    for name, value in numbers.items():
        if not 0 <= value < limits[name]:
            raise InputError(f"RMSprop's {name} must lie in [0, {limits[name]}), but is {value}.")
    return numbers


def _holds_one(*optimizers: RMSprop) -> bool:
    return all([len(group["params"]) for group in each.param_groups] == [1] for each in optimizers)


def _dense_step(param: Tensor, grad: Tensor, state: _State, group: _Group, guide: _Guide) -> None:
    if guide is None:
        dense_step(param, grad, state, group)
    elif isinstance(guide, Tensor):
        own_turns_step(param, grad, state, group, guide)
    else:
        (own_axes_step if isinstance(guide, Axes) else anchored_step)(param, grad, state, group, guide)


def _sparse_step(param: Tensor, grad: Tensor, state: _State, group: _Group, guide: _Guide) -> None:
    grad = grad.coalesce()
    rows, values = grad.indices()[0], grad.values()
    if grad.sparse_dim() > 1:
        rows = rows.unique_consecutive()
        values = grad.to_dense()[rows]
    param_rows, state_rows = param[rows], {name: tensor[rows] for name, tensor in state.items()}
    guide_rows: Any = None
    if isinstance(guide, Axes):
        guide_rows = guide._replace(quats=guide.quats[rows], log_scales=guide.log_scales[rows])
    elif guide is not None:
        guide_rows = guide[rows] if isinstance(guide, Tensor) else Anchor(guide.sh0[rows], guide.grad[rows])
    _dense_step(param_rows, values, state_rows, group, guide_rows)
    param.index_copy_(0, rows, param_rows)
    for name, tensor in state.items():
        tensor.index_copy_(0, rows, state_rows[name])
    if isinstance(guide, Anchor):
        guide.sh0.index_copy_(0, rows, guide_rows.sh0)

"""One update of a whole model that touches only the rows with a gradient: its torch reference and kernels.

RMSprop changes a row that has no gradient too: its averages decay, it ages, and it coasts on its drift. All
of that depends only on the number of updates that have passed, so the row can wait and then catch up at once.
"""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values
from splat_densify.optim.rmsprop.optimizer import RMSprop, make_optimizers
from splat_densify.optim.rmsprop.rules import Group, State

NAMES = "means", "scales", "quats", "opacities", "sh0", "shN"  # in the order in which they step
_SQUEEZED = {"opacities": (), "sh0": (1, 3)}
_SHARED, _ABSENT = ("alpha", "eps", "warmup"), ("momentum", "centered", "weight_decay")
_DRIFTING = itemgetter(*_SHARED, "drift", "drift_alpha")
# For each parameter, the options that the kernels take from "means", and those that they lack.
_OPTIONS = {
    **dict.fromkeys(("means", "scales"), (_DRIFTING, itemgetter(*_ABSENT))),
    **dict.fromkeys(("quats", "opacities"), (_DRIFTING, itemgetter(*_ABSENT, "max_step"))),
    **dict.fromkeys(("sh0", "shN"), (itemgetter(*_SHARED), itemgetter(*_ABSENT, "max_step", "drift"))),
}


class Part(NamedTuple):
    """One parameter of an `Update`, in gsplat's shape. Each tensor has a row for each Gaussian."""

    values: Tensor
    state: State
    group: Group
    grads: Tensor


class Update(NamedTuple):
    """The optimisers are ones that `serves` accepts."""

    optimizers: Mapping[str, RMSprop]
    grads: Mapping[
        str, Tensor
    ]  # `shN` takes part only if it has one. Rows that are not seen may hold anything
    weight: float  # on those gradients
    last: Tensor  # [N]: the number of each row's latest update
    number: int  # of this one
    everyone: bool  # whether the rows that are not seen catch up too
    lag: float = 1.0  # each missed update stood for this many times as many views as this one; see `pooling`

    @property
    def shaded(self) -> bool:
        return "shN" in self.grads and self.grads["shN"].shape[1] > 0

    @property
    def axes_power(self) -> float:
        return self.optimizers["means"].axes_power or 0.0

    @property
    def missed_drift(self) -> tuple[float, float]:
        """The share of the drift that outlasts one missed update, and how many steps of it all add up to."""
        decay = self.optimizers["means"].param_groups[0]["drift_alpha"] ** self.lag
        return decay, decay / (1 - decay)

    def part(self, name: str) -> Part:
        if name == "shN" and not self.shaded:  # it gets no state before its first step
            shapes = {"square_avg": (0, 0, 0), "anchor_slopes": (0, 0), "age": (0,), "anchor_weight": (0,)}
            state = {key: self.last.new_empty(shape) for key, shape in shapes.items()}
            return Part(state["square_avg"], state, {"lr": 0.0}, state["square_avg"])
        optimizer = self.optimizers[name]
        group = optimizer.param_groups[0]
        param, grads = group["params"][0], self.grads[name]
        values, state = param.detach(), optimizer.state_of(param, group)
        if name in _SQUEEZED and values.dim() == 2:  # nerfstudio's opacities [N, 1] and colours [N, 3]
            shape = len(values), *_SQUEEZED[name]
            state = {key: t.view(shape) if t.dim() == 2 else t for key, t in state.items()}
            values, grads = values.view(shape), grads.view(shape)
        return Part(values, state, group, grads)


def serves(optimizers: Mapping[str, Any]) -> bool:
    """Whether these are RMSprops with the rules that the kernels have, as `Method` builds them by default."""
    if not all(isinstance(optimizer, RMSprop) for optimizer in optimizers.values()):
        return False
    groups = {name: optimizer.param_groups[0] for name, optimizer in optimizers.items()}
    params, first = {name: group["params"][0] for name, group in groups.items()}, groups["means"]
    for name, group in groups.items():
        shared, absent = _OPTIONS[name]
        if shared(group) != shared(first) or any(absent(group)):
            return False
    anchored = "shN" not in groups or (
        optimizers["shN"].anchor is optimizers["sh0"]
        and groups["sh0"]["lr"] > 0
        and params["shN"].shape[1] <= 15
    )
    return (
        anchored
        and all(
            (first["warmup"], first["drift"], optimizers["means"].axes_power, optimizers["quats"].axes_power)
        )
        and all(param.dtype == torch.float32 and param.is_contiguous() for param in params.values())
        and params["scales"].shape[1:] == (3,)
        and params["sh0"].shape[1:].numel() == 3
    )


def reference(seen: Tensor, update: Update) -> None:
    """Make each update that a row has missed, and then this one. `seen` [N] is above 0 or 0, and is cleared.

    The kernels coast in one move and at the row's present shape, so they agree to first order in the rates.
    """
    moving = (seen > 0) | update.everyone
    names = NAMES if update.shaded else NAMES[:-1]
    params = [update.optimizers[name].param_groups[0]["params"][0] for name in names]
    before = [param.grad for param in params]
    for number in range(int(update.last.where(moving, update.number).min()) + 1, update.number + 1):
        rows = (moving & (update.last < number)).nonzero()[:, 0]
        for name, param in zip(names, params, strict=True):
            values = update.grads[name][rows] * update.weight
            values[(seen[rows] == 0) | (number < update.number)] = 0
            param.grad = torch.sparse_coo_tensor(
                rows[None], values, param.shape, device=param.device, check_invariants=False
            )
        for name in names:
            group = update.optimizers[name].param_groups[0]
            decay = group["drift_alpha"]
            group["drift_alpha"] = decay**update.lag if number < update.number else decay
            RMSprop.step(update.optimizers[name])
            group["drift_alpha"] = decay
    for param, gradient in zip(params, before, strict=True):
        param.grad = gradient
    update.last.masked_fill_(moving, update.number)
    seen.zero_()


def trial_update(device: torch.device, count: int = 71, bands: int = 15) -> tuple[Tensor, Update]:
    """A model whose rows have waited for up to three updates, and of which two thirds are seen."""
    shapes = dict(zip(NAMES, [(3,), (3,), (4,), (), (1, 3), (bands, 3)], strict=True))
    params = {name: trial_values(device, count, *shape).requires_grad_() for name, shape in shapes.items()}
    optimizers = make_optimizers(
        params, dict.fromkeys(NAMES, 1e-3), own_axes=True, alpha=0.9, drift_alpha=0.7
    )
    optimizers["shN"].anchor_to(optimizers["sh0"], strict=True)
    for name in NAMES[:4]:
        optimizers[name].param_groups[0]["drift"] = 2.0
    grads = {name: trial_values(device, count, *shape, phase=1) for name, shape in shapes.items()}
    last = (trial_values(device, count, phase=2) * 3).abs().round()
    update = Update(optimizers, grads, 0.5, last, 4, False, lag=2.0)
    for name in NAMES:
        for key, values in update.part(name).state.items():
            values += trial_values(device, *values.shape, phase=3).abs() * _TRIAL_STATE.get(key, 1)
        update.part(name).state["age"].round_()
    update.part("quats").state["drift"] *= 0.01  # or the axes of the positions would turn as they coast
    return (trial_values(device, count, phase=4) > -0.5).float(), update


_TRIAL_STATE = {"drift": 1e-3, "age": 9}


def _trial(step: Function, device: torch.device) -> Sequence[Tensor]:
    seen, update = trial_update(device)
    step(seen, update)
    return [
        update.last,
        *(t for name in NAMES for t in (update.part(name).values, *update.part(name).state.values())),
    ]


seen_rows_step = Operation(
    "RMSprop of the rows in view",
    reference,
    _trial,
    triton="splat_densify.optim.rmsprop.cuda.seen_rows:step",
    numba="splat_densify.optim.rmsprop.cpu.seen_rows:step",
)

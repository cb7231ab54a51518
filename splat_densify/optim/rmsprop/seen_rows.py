"""One update of a whole model that touches only the rows with a gradient: its torch reference and kernels.

RMSprop changes a row that has no gradient too: its averages decay, it ages, and it coasts on its drift. All
of that depends only on the number of updates that have passed, so the row can wait and then catch up at once.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values
from splat_densify.optim.rmsprop.optimizer import RMSprop, make_optimizers
from splat_densify.optim.rmsprop.pooling import pooling
from splat_densify.optim.rmsprop.rules import Group, State

NAMES = "means", "scales", "quats", "opacities", "sh0", "shN"  # in the order in which they step


class Update(NamedTuple):
    """The optimisers are those of `Method`: own axes and turns, drift, and anchored colour."""

    optimizers: Mapping[str, RMSprop]
    grads: Mapping[str, Tensor]  # like the parameters; rows that are not seen may hold anything
    weight: float  # on those gradients
    last: Tensor  # [N]: the number of each row's latest update
    number: int  # of this one
    everyone: bool  # whether the rows that are not seen catch up too
    shaded: bool  # whether `shN` takes part
    axes_power: float

    def part(self, name: str) -> tuple[Tensor, State, Group]:
        optimizer = self.optimizers[name]
        group = optimizer.param_groups[0]
        param = group["params"][0]
        if name == "shN" and not self.shaded:  # it gets no state before its first step
            shapes = {"square_avg": (0, 0, 0), "anchor_slopes": (0, 0), "age": (0,), "anchor_weight": (0,)}
            return param.detach(), {key: param.new_empty(shape) for key, shape in shapes.items()}, group
        return param.detach(), optimizer.state_of(param, group), group


def reference(seen: Tensor, update: Update) -> None:
    """Make each update that a row has missed, and then this one. `seen` [N] is above 0 or 0, and is cleared.

    The kernels coast in one move and at the row's present shape, so they agree to first order in the rates.
    """
    moving = (seen > 0) | update.everyone
    names = NAMES if update.shaded else NAMES[:-1]
    for number in range(int(update.last.where(moving, update.number).min()) + 1, update.number + 1):
        rows = (moving & (update.last < number)).nonzero()[:, 0]
        params = [update.optimizers[name].param_groups[0]["params"][0] for name in names]
        for name, param in zip(names, params, strict=True):
            values = update.grads[name][rows] * update.weight
            values[(seen[rows] == 0) | (number < update.number)] = 0
            param.grad = torch.sparse_coo_tensor(
                rows[None], values, param.shape, device=param.device, check_invariants=False
            )
        for name, param in zip(names, params, strict=True):
            update.optimizers[name].step()
            param.grad = None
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
    update = Update(optimizers, grads, 0.5, last, 4, False, bands > 0, 0.5)
    for name in NAMES:
        for key, values in update.part(name)[1].items():
            values += trial_values(device, *values.shape, phase=3).abs() * _TRIAL_STATE.get(key, 1)
        update.part(name)[1]["age"].round_()
    update.part("quats")[1]["drift"] *= 0.01  # or the axes of the positions would turn as they coast
    return (trial_values(device, count, phase=4) > -0.5).float(), update


_TRIAL_STATE = {"drift": 1e-3, "age": 9}


def _trial(step: Function, device: torch.device) -> Sequence[Tensor]:
    seen, update = trial_update(device)
    step(seen, update)
    return [
        update.last,
        *(t for name in NAMES for t in (update.part(name)[0], *update.part(name)[1].values())),
    ]


seen_rows_step = Operation(
    "RMSprop of the rows in view",
    reference,
    _trial,
    triton="splat_densify.optim.rmsprop.cuda.seen_rows:step",
    numba="splat_densify.optim.rmsprop.cpu.seen_rows:step",
)


class SeenRows:
    """Collects a model's gradients where they are not zero, and makes the updates from them.

    A renderer adds to `grads` and raises `seen`. It overwrites a row whose `seen` is still zero.
    """

    def __init__(
        self, params: Mapping[str, Tensor], optimizers: Mapping[str, Any], axes_power: float
    ) -> None:
        self._params, self._optimizers, self._axes_power = params, optimizers, axes_power
        for name in NAMES:
            optimizers[name].step()  # with no gradient, or its schedule warns that it never steps
        self._begin()

    def _begin(self) -> None:
        self._means, self._number = self._params["means"], 0
        self.grads = {name: torch.zeros_like(self._params[name]) for name in NAMES}
        self.seen, self._last = (self._means.new_zeros(len(self._means)) for _ in range(2))

    def follow(self) -> None:
        """Call it after the rows may have been replaced, which needs a `step` of everyone just before."""
        if self._params["means"] is not self._means:
            self.grads = {}  # frees them first
            self._begin()

    @torch.no_grad()
    def step(
        self, weight: float = 1.0, pooled: int = 1, *, everyone: bool = False, shaded: bool = True
    ) -> None:
        """`pooled` is the argument of `pooling`. At 0, the gradients only wait for the next call."""
        if not pooled:
            return
        self._number += 1
        choices = everyone, shaded, self._axes_power
        with pooling(pooled, *(self._optimizers[name] for name in NAMES)) as share:
            update = Update(self._optimizers, self.grads, weight * share, self._last, self._number, *choices)
            seen_rows_step(self.seen, update)
        if everyone:  # float32 counts exactly only up to 2^24
            self._number = 0
            self._last.zero_()

    @torch.no_grad()
    def take_autograds(self) -> None:
        """Add what autograd has left in `.grad`, as it does for a penalty on all Gaussians."""
        if dense := {name: grad for name in NAMES if (grad := self._params[name].grad) is not None}:
            self.clear_unseen()
            self.seen.fill_(1)
        for name, grad in dense.items():
            self.grads[name] += grad
            self._params[name].grad = None

    def clear_unseen(self) -> None:
        """Make `grads` whole gradients."""
        unseen = (self.seen == 0).nonzero()[:, 0]
        for grad in self.grads.values():
            grad.index_fill_(0, unseen, 0)

    def state_dict(self) -> dict[str, Any]:
        rows = self.seen.nonzero()[:, 0]
        waiting = {name: grad[rows] for name, grad in self.grads.items()}
        return {"number": self._number, "last": self._last, "seen": self.seen, "grads": waiting}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._number = saved["number"]
        self._last.copy_(saved["last"])
        rows = self.seen.copy_(saved["seen"]).nonzero()[:, 0]
        for name, grad in self.grads.items():
            grad[rows] = saved["grads"][name].to(grad.device)

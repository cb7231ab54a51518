"""The rules by which RMSprop steps a parameter. Each holds what it reads, and says what state it needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from splat_densify.errors import InputError
from splat_densify.optim.rmsprop.anchor import Anchor, anchored_step
from splat_densify.optim.rmsprop.own_axes import Axes, own_axes_step, typical_scale
from splat_densify.optim.rmsprop.own_turns import own_turns_step
from splat_densify.optim.rmsprop.plain import dense_step

Group = dict[str, Any]
State = dict[str, Tensor]
Model = Mapping[str, Tensor] | torch.nn.ParameterDict
Guide = TypeVar("Guide")


class Rule(Generic[Guide]):
    """A step that is steered by a guide: tensors with a row for each Gaussian, read anew for every step."""

    def guide(self, param: Tensor) -> Guide:
        raise NotImplementedError

    def guide_rows(self, guide: Guide, rows: Tensor) -> Guide:
        raise NotImplementedError

    def dense(self, param: Tensor, grad: Tensor, state: State, group: Group, guide: Guide) -> None:
        raise NotImplementedError

    def step(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        """In place, for a dense or a sparse gradient."""
        if grad.is_sparse:
            self.sparse(param.detach(), grad.detach(), state, group, self.guide(param))
        else:
            self.dense(param.detach(), grad.detach(), state, group, self.guide(param))

    def sparse(
        self, param: Tensor, grad: Tensor, state: State, group: Group, guide: Guide
    ) -> tuple[Tensor, Guide]:
        """The dense step on the rows that `grad` names. Returns those rows, and their part of the guide."""
        grad = grad.coalesce()
        rows, values = grad.indices()[0], grad.values()
        if grad.sparse_dim() > 1:
            rows = rows.unique_consecutive()
            values = grad.to_dense()[rows]
        param_rows, state_rows = param[rows], {name: tensor[rows] for name, tensor in state.items()}
        guide_rows = self.guide_rows(guide, rows)
        self.dense(param_rows, values, state_rows, group, guide_rows)
        param.index_copy_(0, rows, param_rows)
        for name, tensor in state.items():
            tensor.index_copy_(0, rows, state_rows[name])
        return rows, guide_rows


class Plain(Rule[None]):
    """Every number steps by itself."""

    def guide(self, param: Tensor) -> None:
        return None

    def guide_rows(self, guide: None, rows: Tensor) -> None:
        return None

    def dense(self, param: Tensor, grad: Tensor, state: State, group: Group, guide: None) -> None:
        dense_step(param, grad, state, group)


@dataclass
class OwnAxes(Rule[Axes]):
    """Positions step along each Gaussian's own axes; see `own_axes.py`."""

    model: Model
    power: float

    def guide(self, param: Tensor) -> Axes:
        quats, scales = _shapes_of(self.model, param, 3)
        return Axes(quats, scales, typical_scale(scales), self.power)

    def guide_rows(self, guide: Axes, rows: Tensor) -> Axes:
        return guide._replace(quats=guide.quats[rows], log_scales=guide.log_scales[rows])

    def dense(self, param: Tensor, grad: Tensor, state: State, group: Group, guide: Axes) -> None:
        own_axes_step(param, grad, state, group, guide)


@dataclass
class OwnTurns(Rule[Tensor]):
    """Rotations turn about each Gaussian's own axes; see `own_turns.py`."""

    model: Model

    def guide(self, param: Tensor) -> Tensor:
        return _shapes_of(self.model, param, 4)[1]

    def guide_rows(self, guide: Tensor, rows: Tensor) -> Tensor:
        return guide[rows]

    def dense(self, param: Tensor, grad: Tensor, state: State, group: Group, guide: Tensor) -> None:
        own_turns_step(param, grad, state, group, guide)


def own_rules(model: Model | None, power: float) -> dict[tuple[int, ...] | None, Rule[Any]]:
    """What the keyword `own_axes` means: a rule by the shape of a row, and under None one for all others."""
    return {None: Plain()} if model is None else {None: OwnAxes(model, power), (4,): OwnTurns(model)}


@dataclass(eq=False)
class Anchored(Rule[Anchor]):
    """`shN` steps without changing the mean colour, for which it moves `sh0` too; see `anchor.py`.

    Hosts clear each gradient before they step the next optimiser, so a hook on `sh0` keeps its gradient.
    """

    sh0: Optimizer
    shN: Optimizer
    strict: bool
    _kept: tuple[Tensor, Tensor] | None = field(default=None, init=False)  # the gradients of shN and sh0

    def __post_init__(self) -> None:
        self._hook = self.sh0.register_step_post_hook(self._keep_gradient)

    def __reduce__(self) -> tuple[Any, ...]:
        return Anchored, (self.sh0, self.shN, self.strict)  # a copied optimiser has lost its hooks

    def release(self) -> None:
        self._hook.remove()

    def applies(self, param: Tensor) -> bool:
        """Whether `sh0` may move, and has a gradient from the same backward pass as `param`."""
        if self._kept is not None and self._kept[0] is not param.grad:
            self._kept = None
        sh0 = _only(self.sh0)
        if not (sh0.requires_grad and self.sh0.param_groups[0]["lr"] > 0):
            return False
        return self._kept is not None or (sh0.grad is not None and not self.strict)

    def guide(self, param: Tensor) -> Anchor:
        sh0, kept, self._kept = _only(self.sh0), self._kept, None
        if param.dim() != 3 or param.shape[2] != 3 or sh0.shape not in ((len(param), 1, 3), (len(param), 3)):
            raise InputError(
                f"anchor_to needs shN [N, K, 3] and sh0 [N, 1, 3], but they are {tuple(param.shape)} and "
                f"{tuple(sh0.shape)}. Call it on the optimiser of shN, with that of sh0."
            )
        if kept is not None:
            grad = kept[1].to_dense()
        else:  # a GradScaler may have skipped the step of sh0, because this gradient overflowed
            assert sh0.grad is not None
            grad = sh0.grad.detach().to_dense().nan_to_num(0.0, 0.0, 0.0)
        return Anchor(sh0.detach().view(-1, 1, 3), grad.view(-1, 1, 3))

    def guide_rows(self, guide: Anchor, rows: Tensor) -> Anchor:
        return Anchor(guide.sh0[rows], guide.grad[rows])

    def completed(self, param: Tensor, state: State) -> State:
        if "anchor_slopes" not in state:
            state["anchor_slopes"] = param.new_zeros(param.shape[:2])
            state["anchor_weight"] = param.new_zeros(len(param))
        return state

    def step(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        super().step(param, grad, self.completed(param, state), group)

    def dense(self, param: Tensor, grad: Tensor, state: State, group: Group, guide: Anchor) -> None:
        anchored_step(param, grad, state, group, guide)

    def sparse(
        self, param: Tensor, grad: Tensor, state: State, group: Group, guide: Anchor
    ) -> tuple[Tensor, Anchor]:
        rows, moved = super().sparse(param, grad, state, group, guide)
        guide.sh0.index_copy_(0, rows, moved.sh0)
        return rows, moved

    def _keep_gradient(self, *_: Any) -> None:
        theirs, ours = _only(self.sh0).grad, _only(self.shN).grad
        self._kept = None if theirs is None or ours is None else (ours, theirs.detach().clone())


def _only(optimizer: Optimizer) -> Tensor:
    return optimizer.param_groups[0]["params"][0]


def _shapes_of(model: Model, param: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    """The rotations and log scales that belong to the rows of `param`."""
    shapes = [tuple(model[name].shape) if name in model else None for name in ("quats", "scales")]
    if param.shape[1:] != (columns,) or shapes != [(len(param), 4), (len(param), 3)]:
        raise InputError(
            f"own_axes needs positions or rotations, 'quats' [N, 4] and 'scales' [N, 3], but they are "
            f"{tuple(param.shape)}, {shapes[0]} and {shapes[1]}. Pass the same params that the strategy "
            "changes, not a copy."
        )
    return model["quats"].detach(), model["scales"].detach()

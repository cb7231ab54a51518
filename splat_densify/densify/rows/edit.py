"""A change to the model's rows, and the one function that makes it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splat_densify.densify.host import Optimizers, Params, State, holding_group, per_gaussian


class Children(NamedTuple):
    """The rows that replace the split ones: all first children, then all second children."""

    values: dict[str, Tensor]  # by parameter name, where they differ from their parents
    passes: list[int]  # for each further pass of splitting, how many of the last rows it has doubled


class Insert(NamedTuple):
    """New rows that have no parent. What `values` does not name is zero."""

    template: Tensor  # [M]: a row for each, whose copy holds its place until the values are written
    values: dict[str, Tensor | float]  # by the name of a parameter or of a state's column
    inherits: tuple[str, ...] = ()  # the columns in which they keep the template's value


@dataclass(frozen=True, eq=False)
class Edit:
    """The model becomes [kept, clones, inserted, children], which is gsplat's order. Masks are [N] bool."""

    remove: Tensor
    clone: Tensor
    split: Tensor
    children: Children
    insert: Insert | None = None
    update: dict[str, Tensor] = field(default_factory=dict)  # by parameter name, new values for the N rows
    order: Tensor | None = None  # the rows of that model, as they are to be arranged in the end

    @cached_property
    def kept(self) -> Tensor:
        return (~(self.remove | self.split)).nonzero()[:, 0]

    @cached_property
    def copied(self) -> Tensor:
        """The rows that the clones and the inserted rows are copied from."""
        clones = self.clone.nonzero()[:, 0]
        return clones if self.insert is None else torch.cat([clones, self.insert.template])

    @cached_property
    def origin(self) -> Tensor:
        """For each row of the new model, the old row that it comes from."""
        parents = self.split.nonzero()[:, 0]
        origin = torch.cat([self.kept, self.copied, parents, parents])
        for count in self.children.passes:
            origin = torch.cat([origin, origin[-count:]])
        return origin

    @cached_property
    def arranged(self) -> Tensor:
        """`origin` in the final order."""
        return self.origin if self.order is None else self.origin[self.order]

    def places(self, start: int, stop: int | None = None) -> Tensor | slice:
        """Where the rows `origin[start:stop]` end up."""
        return slice(start, stop) if self.order is None else self._ranks[start:stop]

    @cached_property
    def _ranks(self) -> Tensor:
        assert self.order is not None
        return torch.empty_like(self.order).scatter_(
            0, self.order, torch.arange(len(self.order), device=self.order.device)
        )


@torch.no_grad()
def apply(edit: Edit, params: Params, optimizers: Optimizers, state: State, scene: Any = None) -> None:
    """Rebuild each tensor of the parameters, their optimisers and the state with one gather.

    The model goes straight to its new size, one tensor at a time, so it never passes the budget and needs
    room for only one more tensor. New rows start with zero optimiser state.
    """
    for name, values in edit.update.items():
        params[name].copy_(values)
    count, kept, origin = len(edit.remove), len(edit.kept), edit.arranged
    if count == kept == len(origin) and edit.order is None:
        return  # the parameters keep their pending gradients and hooks

    first_child = kept + len(edit.copied)
    template, placed, inherits = edit.insert or (origin[:0], {}, ())
    inserted, children = edit.places(first_child - len(template), first_child), edit.places(first_child)
    for name in list(params.keys()):
        rows = params[name].index_select(0, origin)
        if name in edit.children.values:
            _put(rows, children, edit.children.values[name].reshape(rows[first_child:].shape))
        _put(rows, inserted, placed.get(name, 0))
        param = torch.nn.Parameter(rows, requires_grad=params[name].requires_grad)
        moments = _hand_over(optimizers.get(name), params[name], param)
        params[name] = param
        for key in moments:
            if key != "step" and per_gaussian(moments[key], count):
                moments[key] = moments[key].index_select(0, origin)
                _put(moments[key], edit.places(kept), 0)
    for key in state:
        if per_gaussian(state[key], count):
            state[key] = state[key].index_select(0, origin.to(state[key].device))
            if key not in inherits:
                _put(state[key], inserted, 0 if key in params else placed.get(key, 0))
    if scene is not None:
        _tell_scene(scene, edit.remove, edit.copied, edit.split, edit.children.passes)


def _put(rows: Tensor, places: Tensor | slice, values: Tensor | float) -> None:
    if isinstance(places, slice):
        rows[places] = values
    elif isinstance(values, Tensor):
        rows[places.to(rows.device)] = values.to(rows)
    else:
        rows.index_fill_(0, places.to(rows.device), values)


def _hand_over(optimizer: torch.optim.Optimizer | None, old: Tensor, new: Tensor) -> dict[str, Any]:
    """Put `new` in the place of `old`, and return its optimiser state, which still has the old rows."""
    group = holding_group(optimizer, old)
    if optimizer is None or group is None:
        return {}
    alone = len(group["params"]) == 1
    if alone and group["params"][0] is not old:
        optimizer.state.pop(group["params"][0], None)  # state_dict() fails on state without a parameter
    group["params"] = [new if alone or held is old else held for held in group["params"]]
    if old not in optimizer.state:
        return {}
    optimizer.state[new] = optimizer.state.pop(old)
    return optimizer.state[new]


def _tell_scene(scene: Any, removed: Tensor, clones: Tensor, split: Tensor, passes: list[int]) -> None:
    """Describe the change to a gsplat 1.6 scene as a sequence of its own operations."""
    if bool(removed.any()):
        scene.on_remove(removed)
    clones, split = (~removed).cumsum(0)[clones] - 1, split[~removed]
    if len(clones):
        scene.on_duplicate(clones)
    split = torch.cat([split, split.new_zeros(len(clones))])
    if bool(split.any()):
        scene.on_split(split.nonzero()[:, 0], (~split).nonzero()[:, 0])
    total = len(split) + int(split.count_nonzero())
    for count in passes:
        rows = torch.arange(total, device=split.device)
        scene.on_split(rows[-count:], rows[:-count])
        total += count

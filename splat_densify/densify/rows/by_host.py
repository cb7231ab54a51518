"""The changes that a host asks for, checked and turned into edits. Every rank must make each call."""

from collections.abc import Mapping

import torch
from torch import Tensor

from splat_densify.densify.host import Params, State
from splat_densify.densify.ranks import Spread
from splat_densify.densify.rows.edit import Children, Edit, Insert
from splat_densify.densify.rows.freezing import frozen_rows
from splat_densify.errors import InputError


def insertion(params: Params, rows: Mapping[str, Tensor]) -> Edit:
    if missing := [name for name in params if name not in rows]:
        raise InputError(f"insert() needs rows for every parameter, but got none for {', '.join(missing)}.")
    if unknown := [name for name in rows if name not in params]:
        raise InputError(f"insert() got rows for {', '.join(unknown)}, but params has {', '.join(params)}.")
    values = {name: torch.as_tensor(rows[name]).detach().to(params[name]) for name in params}
    count = len(torch.atleast_1d(values["means"]))
    for name, value in values.items():
        if value.shape != (shape := (count, *params[name].shape[1:])):
            raise InputError(f"insert() got {name!r} of shape {tuple(value.shape)}, but needs {shape}.")
        if not bool(value.isfinite().all()):
            raise InputError(f"insert() got {name!r} with values that are NaN or infinite.")
    none = torch.zeros(len(params["means"]), dtype=torch.bool, device=params["means"].device)
    template = torch.zeros(count, dtype=torch.long, device=none.device)
    return Edit(none, none, none, Children({}, []), Insert(template, dict(values)))


def removal(params: Params, mask: Tensor, spread: Spread) -> Edit:
    mask = checked_mask("remove", params, mask)
    if spread.count(mask.all()):
        raise InputError(
            f"remove() would leave {'a shard' if spread.sharded else 'the model'} without a Gaussian. Insert "
            "the new ones first."
        )
    none = torch.zeros_like(mask)
    return Edit(mask, none, none, Children({}, []))


def checked_mask(caller: str, params: Params, mask: Tensor) -> Tensor:
    mask, count = torch.as_tensor(mask), len(params["means"])
    if mask.dtype != torch.bool or mask.shape != (count,):
        raise InputError(
            f"{caller}() needs a mask of {count:,} bools, one for each Gaussian, but got {mask.dtype} of "
            f"shape {tuple(mask.shape)}."
        )
    return mask.to(params["means"].device)


def check_room(params: Params, state: State, budget: int | None, spread: Spread) -> None:
    """Refuse more frozen rows than the budget, which could then never be met."""
    if budget is not None and (count := spread.count(frozen_rows(state, params["means"]))) > budget:
        raise InputError(
            f"{count:,} Gaussians are frozen, but the budget is {budget:,}. Raise it, or freeze fewer."
        )

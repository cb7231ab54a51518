"""Reducing the views' gradients to one, for each Gaussian separately.

PCGrad and UPGrad both return a weighted sum of a Gaussian's V gradients, and the weights depend only on the
V x V cosines between them. All arithmetic has the Gaussians on the last axis, where it vectorises.
"""

import math
from collections.abc import Mapping
from typing import get_args

import torch
from torch import Tensor

from splat_densify.choices import AggregatorName
from splat_densify.errors import InputError
from splat_densify.optim.dual_cone import dual_cone_weights

METHODS = get_args(AggregatorName)
# Float64 values in the largest temporary: small enough for a CPU's cache, large enough to keep a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 1 << 19, 1 << 25


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"Unknown aggregator {method!r}. Choose one of {', '.join(METHODS)}.")


@torch.no_grad()
def aggregate(stack: Mapping[str, Tensor], method: str) -> dict[str, Tensor]:
    """Reduce `{name: [V, N, ...]}` to `{name: [N, ...]}`. A Gaussian's entries in all names form one vector.

    - "mean", "sum": over the V views.
    - "pcgrad" (Yu et al., 2020): each gradient loses its component along every other one that it opposes,
      taken in the order of the views; the results are summed.
    - "upgrad" (Quinton and Rey, 2024): each gradient is replaced by the nearest vector that opposes no view;
      the results are averaged. The order of the views does not matter.

    A zero gradient means that the view did not see the Gaussian, and opposes nothing.
    """
    check_method(method)
    if method in ("mean", "sum"):
        return {name: rows.mean(0) if method == "mean" else rows.sum(0) for name, rows in stack.items()}
    if not stack:
        return {}
    views, count = _views_and_gaussians(stack)
    widths = [math.prod(rows.shape[2:]) for rows in stack.values()]
    flat = [rows.reshape(views, count, width) for rows, width in zip(stack.values(), widths, strict=True)]
    results = [rows.new_empty(rows.shape[1:]) for rows in flat]
    chunk = max((_CPU_CHUNK if flat[0].is_cpu else _GPU_CHUNK) // (views * max(views**2, sum(widths))), 1)
    for start in range(0, count, chunk):
        part = slice(start, start + chunk)
        jacobian = torch.cat([rows[:, part].transpose(1, 2) for rows in flat], dim=1).double()
        for result, values in zip(results, _combine(jacobian, method).split(widths), strict=True):
            result[part] = values.T
    return {name: result.view(stack[name].shape[1:]) for name, result in zip(stack, results, strict=True)}


def _views_and_gaussians(stack: Mapping[str, Tensor]) -> tuple[int, int]:
    leading, *others = {rows.shape[:2] for rows in stack.values()}
    if others or len(leading) < 2 or not leading[0]:
        shapes = {name: tuple(rows.shape) for name, rows in stack.items()}
        raise InputError(
            f"Every entry must be [views, Gaussians, ...], with a view or more, but got {shapes}."
        )
    return leading[0], leading[1]


def _combine(jacobian: Tensor, method: str) -> Tensor:
    """[V, D, N] -> [D, N]. Working on unit vectors makes a faint view count as much as a strong one."""
    lengths = jacobian.square().sum(1, keepdim=True).sqrt_()
    directions = jacobian / lengths.where(lengths > 0, 1)
    cosines = torch.stack([(directions * direction).sum(1) for direction in directions])
    mixes = _pcgrad_weights(cosines) if method == "pcgrad" else dual_cone_weights(cosines) / len(jacobian)
    weights = (mixes * lengths).sum(0)
    return (weights[:, None] * directions).sum(0)


def _pcgrad_weights(cosines: Tensor) -> Tensor:
    """[V, V, N] -> [V, V, N]: entry (i, j) is the weight of direction j in the projected direction i."""
    identity = torch.eye(len(cosines), dtype=cosines.dtype, device=cosines.device)[..., None]
    weights = identity.expand_as(cosines).clone()
    for other, row in enumerate(cosines):
        opposed = (weights * row).sum(1).clamp_(max=0)
        weights[:, other] -= opposed * (1 - identity[other])
    return weights

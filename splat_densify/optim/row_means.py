"""A running mean for each row of a parameter, which begins anew where somebody else changes a row.

Its three tensors have the parameter's rows, and zero means "nothing yet". So they can live in an optimiser's
state, where every operation that adds, removes or reorders Gaussians keeps them right.
"""

import torch
from torch import Tensor

State = dict[str, Tensor]
MEAN, COUNT, MARK = "tail_mean", "tail_count", "tail_mark"
_PRIME = 16_777_213  # the largest that float32 holds exactly, since optimisers cast their state to floats


def add_sample(state: State, param: Tensor) -> None:
    if MEAN not in state:
        begin(state, torch.zeros_like(param), 0)
    count = state[COUNT].add_(1).view(-1, *[1] * (param.dim() - 1))
    state[MEAN].lerp_(param, count.reciprocal().to(param.dtype))


def begin(state: State, mean: Tensor, count: int) -> None:
    state[MEAN], state[COUNT] = mean, mean.new_full(mean.shape[:1], count, dtype=torch.float32)


def write_mean(state: State, param: Tensor) -> None:
    """After `add_sample`."""
    param.copy_(state[MEAN])


def mark_rows(state: State, param: Tensor) -> None:
    """Note how training has left the rows."""
    if MEAN in state:
        state[MARK] = _fingerprints(param)


def forget_changed_rows(state: State, param: Tensor) -> None:
    """Begin anew in the rows that are not as `mark_rows` saw them."""
    if MARK in state:
        changed = state[MARK] != _fingerprints(param)
        state[COUNT].masked_fill_(changed, 0)
        state[MEAN].masked_fill_(changed.view(-1, *[1] * (param.dim() - 1)), 0)  # it may have been NaN


def forget(state: State) -> None:
    for key in MEAN, COUNT, MARK:
        state.pop(key, None)


def _fingerprints(param: Tensor) -> Tensor:
    """[N], from each row's bits. Integers add up alike in any order, so a row keeps its print if it moves."""
    bits = param.detach().float().reshape(len(param), param.shape[1:].numel()).contiguous().view(torch.int32)
    if bits.shape[1] <= 4:  # swapping two axes of a vector must show
        bits = bits * torch.arange(1, bits.shape[1] + 1, device=bits.device)
    return (bits.sum(1) % _PRIME).float()

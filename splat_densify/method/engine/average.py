"""The mean of each row over the end of the run, which can begin anew where somebody else changes a row.

Its tensors live in an optimiser's state (see `rows.py`), and zero means "nothing yet".
"""

import torch
from torch import Tensor

from splat_densify.optim import TailAverage

State = dict[str, Tensor]
MEAN, COUNT, MARK = "tail_mean", "tail_count", "tail_mark"
_PRIME = 16_777_213  # the largest that float32 holds exactly, since optimisers cast their state to floats


def advance(state: State, param: Tensor, window: TailAverage, before: int, done: int) -> None:
    """After the updates from `before` to `done`, of which the last lies past the start of the `window`.

    Some hosts save their result before the last update and some after it. So the mean is written into the
    parameter after the last update but one, and again after the last, which is one more sample of it.
    """
    closing = done >= window.end - 1
    if before < window.end and (closing or any(map(window.samples, range(before + 1, done + 1)))):
        if MEAN not in state:
            state[MEAN], state[COUNT] = torch.zeros_like(param), param.new_zeros(len(param))
        count = state[COUNT].add_(1).view(-1, *[1] * (param.dim() - 1))
        state[MEAN].lerp_(param, count.reciprocal())
        if closing:
            param.copy_(state[MEAN])
    if done >= window.end:
        forget(state)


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

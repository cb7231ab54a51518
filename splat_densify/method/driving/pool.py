"""Pooling the gradients of several of a host's steps into one step of an optimiser."""

from contextlib import ExitStack

from torch import Tensor
from torch.optim import Optimizer

from splat_densify.optim.rmsprop.pooling import pooling

_SUM = "pooled_gradient"  # in the optimiser's state, whose rows follow every edit of the model


class Pool:
    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer, self._boost = optimizer, ExitStack()

    def waits(self, param: Tensor, count: int) -> bool:
        """Before a step, with `Blueprint.pooled`: keep the gradient for later, or add the kept ones to it."""
        state, grad = self._optimizer.state.get(param), param.grad
        if not state or grad is None or grad.is_sparse:
            return False
        if count == 0:
            state[_SUM] = state[_SUM].add_(grad) if _SUM in state else grad.clone()
        elif _SUM in state:
            grad.add_(state.pop(_SUM)).mul_(self._boost.enter_context(pooling(count, self._optimizer)))
        return count == 0

    def forget(self, param: Tensor) -> None:
        self._optimizer.state.get(param, {}).pop(_SUM, None)

    def after_step(self) -> None:
        self._boost.close()

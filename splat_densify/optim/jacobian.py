"""Collecting the gradients of the several views of one step."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from splat_densify.errors import InputError
from splat_densify.optim.aggregators import aggregate, check_method

GEOMETRY = ("means", "quats", "scales", "opacities")


def stack_gradients(gradients: Sequence[Mapping[str, Tensor | None]]) -> dict[str, Tensor]:
    """Turn one `{name: gradient}` a view into `{name: [V, ...]}`, with zeros where a view lacks a name.

    A gradient of `None` counts as lacking, and a sparse one is made dense.
    """
    stack: dict[str, Tensor] = {}
    for view, named in enumerate(gradients):
        for name, grad in named.items():
            if grad is None:
                continue
            if name not in stack:
                stack[name] = torch.zeros(len(gradients), *grad.shape, dtype=grad.dtype, device=grad.device)
            if grad.shape != stack[name].shape[1:]:
                raise InputError(
                    f"The gradient of {name!r} has shape {tuple(grad.shape)} in view {view}, but "
                    f"{tuple(stack[name].shape[1:])} before. Densify between steps, not between their views."
                )
            stack[name][view] = grad.to_dense()
    return stack


class GradientAccumulator:
    """Reduce the gradients of a step's views: `add()` after each view's backward pass, then `finish()`.

    "mean" and "sum" let autograd add up in `.grad`, and store nothing. "pcgrad" and "upgrad" keep each
    view's gradient of the parameters named in `stacked`, and `aggregate` those. The other parameters get what
    the aggregator gives when no views conflict: the sum for "pcgrad", the mean for "upgrad".

    Clear the gradients between steps, not between views. `params` is read anew on each call, and nothing
    outlasts `finish()`, so densification and checkpoints between steps need no care.
    """

    def __init__(
        self,
        params: Mapping[str, Tensor] | torch.nn.ParameterDict,
        aggregator: str = "mean",
        *,
        stacked: Collection[str] = GEOMETRY,
    ) -> None:
        check_method(aggregator)
        self.params, self.aggregator = params, aggregator
        self.stacked: tuple[str, ...] = ()
        if aggregator not in ("mean", "sum"):
            self.stacked = tuple(name for name in params if name in stacked)
            if not self.stacked:
                raise InputError(
                    f"{aggregator} would act on {list(stacked)}, but the parameters are {list(params)}. "
                    "Name the geometry in `stacked`."
                )
        self._views: list[dict[str, Tensor | None]] = []

    def add(self) -> None:
        """Count the view whose backward pass has just run."""
        self._views.append({name: self.params[name].grad for name in self.stacked})
        for name in self.stacked:
            self.params[name].grad = None

    @torch.no_grad()
    def finish(self) -> None:
        """Leave the step's gradient in each `.grad`, ready for the optimisers."""
        views, self._views = self._views, []
        if not views:
            raise InputError("finish() found no views. Call add() after each view's backward pass.")
        if self.aggregator in ("mean", "upgrad") and len(views) > 1:
            for param in self.params.values():
                if param.grad is not None:
                    param.grad.div_(len(views))
        for name, grad in aggregate(stack_gradients(views), self.aggregator).items():
            self.params[name].grad = grad

"""What a term of the loss is, and what it is given."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor

from splat_densify.train.views import View


class Sample(NamedTuple):
    """One rendered training view."""

    image: Tensor  # [H, W, 3], with the photo's learned corrections
    alpha: Tensor  # [1, H, W, 1]
    view: View
    update: int  # counted from 1
    gaussians: Callable[[], Mapping[str, Tensor]]  # as they are drawn; computed only for a term that asks
    depth: Tensor | None = None  # [H, W, 1], the sum of blend weight * depth, if a term needs it


class Term:
    def needs_depth(self, update: int) -> bool:
        return False

    def __call__(self, sample: Sample) -> Tensor | None:
        """The weighted value, or None where the term does not apply. It must not wait for the device."""
        raise NotImplementedError

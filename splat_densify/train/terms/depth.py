"""Terms on the rendered depth. `evaluation/solidity.py` explains the one that asks for solid surfaces."""

from dataclasses import dataclass

from torch import Tensor

from splat_densify.render import depth_loss
from splat_densify.train.evaluation.solidity import EVERY, DepthTerm
from splat_densify.train.terms.term import Sample, Term


@dataclass(frozen=True)
class SolidSurfaces(Term):
    weight: float
    excess_depth: DepthTerm

    def needs_depth(self, update: int) -> bool:
        return update % EVERY == 0

    def __call__(self, sample: Sample) -> Tensor | None:
        if sample.depth is None or not self.needs_depth(sample.update):
            return None
        return self.excess_depth(sample.depth, sample.alpha, sample.view, sample.update, self.weight)


@dataclass(frozen=True)
class DepthMapTerm(Term):
    """The difference from the photo's depth map, if it has one."""

    weight: float

    def needs_depth(self, update: int) -> bool:
        return True

    def __call__(self, sample: Sample) -> Tensor | None:
        if sample.depth is None or sample.view.depth is None:
            return None
        return self.weight * depth_loss(sample.depth, sample.alpha, sample.view.depth)

"""The term that asks for solid surfaces; `evaluation/solidity.py` explains it, and measures the result."""

from dataclasses import dataclass

from torch import Tensor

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

"""The penalties of gsplat's MCMC strategy (Kheradmand et al., 2024)."""

from dataclasses import dataclass

from torch import Tensor

from splat_densify.train.terms.term import Sample, Term


@dataclass(frozen=True)
class MeanOpacity(Term):
    weight: float

    def __call__(self, sample: Sample) -> Tensor | None:
        return self.weight * sample.gaussians()["opacities"].sigmoid().mean() if self.weight else None


@dataclass(frozen=True)
class MeanScale(Term):
    weight: float

    def __call__(self, sample: Sample) -> Tensor | None:
        return self.weight * sample.gaussians()["scales"].exp().mean() if self.weight else None

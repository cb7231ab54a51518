"""Terms that compare a rendering with its photo."""

from dataclasses import dataclass

from torch import Tensor

from splat_densify.render import photometric_loss
from splat_densify.train.terms.term import Sample, Term


@dataclass(frozen=True)
class Photometric(Term):
    """L1, SSIM and the L1 of slopes over the valid pixels."""

    ssim_weight: float
    slope_weight: float = 0.0

    def __call__(self, sample: Sample) -> Tensor:
        return photometric_loss(
            sample.image, sample.view.rgb, sample.view.valid, self.ssim_weight, self.slope_weight
        )


@dataclass(frozen=True)
class PhotoAlpha(Term):
    """L1 between the rendered alpha and that of a photo which has one."""

    weight: float

    def __call__(self, sample: Sample) -> Tensor | None:
        wanted, valid = sample.view.alpha, sample.view.valid
        if wanted is None:
            return None
        error = (sample.alpha.view(wanted.shape) - wanted / 255).abs()
        return self.weight * (error.mean() if valid is None else (error * valid).sum() / valid.sum().clamp(1))


@dataclass(frozen=True)
class EmptyBackground(Term):
    """The rendered alpha where a photo shows the plain background."""

    weight: float

    def __call__(self, sample: Sample) -> Tensor | None:
        empty = sample.view.empty
        return None if empty is None else self.weight * (sample.alpha.view(empty.shape) * empty).mean()

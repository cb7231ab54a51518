"""Scores: how much each Gaussian deserves to grow."""

import math
from typing import Any, ClassVar, Literal, get_args

import torch
from torch import Tensor

from splat_densify.choices import SCORES
from splat_densify.densify.evidence.views import warn_once
from splat_densify.densify.host import Info, Params, State
from splat_densify.densify.ranks import Spread
from splat_densify.densify.scaler import GaussianScoreScaler, check_scores
from splat_densify.densify.statistics import Statistics
from splat_densify.errors import InputError

Need = Literal["sensitivity", "footprint"]  # statistics that cost time in every step
TOP_SCORE = 100.0  # scores are scaled to this maximum, because log1p is linear near zero


class Score:
    """Base class of scores. Override `observe`, `value` or both.

    A score keeps no running state. The strategy sums what it observes, and carries the sums through
    densification, checkpoints and ranks.
    """

    alpha: ClassVar[float] = 4.0  # used where the strategy's `alpha` is None
    clip_quantile: ClassVar[float] = 0.99  # of the positive scores; one outlier would flatten all others
    guides_recycling: ClassVar[bool] = False  # whether high scores also protect from recycling
    base: ClassVar["Score | None"] = None  # a score that scales the thresholds first, with its own alpha
    needs: ClassVar[tuple[Need, ...]] = ("sensitivity",)  # what `value` reads; sensitivity includes worth

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "needs" not in vars(cls):  # a subclass that declares nothing may read more than its parent does
            cls.needs = tuple(dict.fromkeys((*cls.needs, *Score.needs)))

    def observe(self, params: Params, info: Info) -> Tensor | None:
        """What this rendering adds to `stats.sums`: [N] or [N, D]. Called after each backward pass."""
        return None

    @staticmethod
    def per_gaussian(values: Tensor, params: Params, info: Info) -> Tensor:
        """For `observe`: each Gaussian's sum of `values` over the cameras that have it in their frame.

        `values` is laid out like `info["depths"]`, packed or not, with any further axes. Returns [N, ...].
        """
        ids, radii, count = info.get("gaussian_ids"), info["radii"], len(params["means"])
        layout = radii.shape[: 2 if ids is None else 1]
        if values.shape[: len(layout)] != layout:
            raise InputError(
                f"per_gaussian() got shape {tuple(values.shape)}, but this rendering's begin with "
                f"{tuple(layout)}, as info['depths'] does."
            )
        values = values.detach().float()
        seen = (radii > 0).reshape(*layout, radii.shape[len(layout) :].numel()).all(-1)
        values = values.where(seen.reshape(layout + (1,) * (values.dim() - len(layout))), 0)
        if ids is None:
            return values.sum(0)
        return values.new_zeros(count, *values.shape[1:]).index_add_(0, ids, values)

    def channels(self, pixel_map: Tensor) -> Tensor:
        """The maps [C, H, W, D] whose blend-weighted sums `observe_map` adds to `stats.sums`."""
        return pixel_map[..., None]

    def value(self, params: Params, stats: Statistics) -> Tensor:
        """The score [N], finite and not negative. Called once a round."""
        return self._sums(stats)[:, 0]

    def _sums(self, stats: Statistics) -> Tensor:
        if stats.sums is None:
            raise InputError(
                f"{type(self).__name__} has observed nothing by step {stats.step}. Call "
                "strategy.observe_map(state, info, pixel_map) before step_post_backward()."
            )
        return stats.sums


class PeakScore(Score):
    """The 4-norm of the screen gradient over the views, divided by its mean.

    The mean is diluted by every view in which the Gaussian is hidden or far away. This score is high where a
    few views have a much larger gradient than the mean.
    """

    needs = ()

    def value(self, params: Params, stats: Statistics) -> Tensor:
        return torch.where(stats.gradient > 0, stats.peak_gradient / stats.gradient, 0)


class SensitivityScore(Score):
    """The 2-norm over views of opacity * dLoss/dopacity: to first order, what its removal would change."""

    needs = ("sensitivity",)

    def value(self, params: Params, stats: Statistics) -> Tensor:
        return stats.sensitivity


class ErrorScore(Score):
    """Sum over views and pixels of blend weight * |pixel error|: the Gaussian's share of the error."""

    needs = ()

    def channels(self, pixel_map: Tensor) -> Tensor:
        return pixel_map.abs()[..., None]


class ImportanceScore(Score):
    """The share of the Gaussian's blend weight that falls inside a mask, whose values run from 0 to 1."""

    needs = ()
    clip_quantile = 1.0  # a share has no outliers, and the subject may hold under 1% of the Gaussians
    guides_recycling = True
    base = PeakScore()  # a mask says where detail is wanted, but not which Gaussians there lack it

    def channels(self, pixel_map: Tensor) -> Tensor:
        return torch.stack([pixel_map, torch.ones_like(pixel_map)], -1)

    def value(self, params: Params, stats: Statistics) -> Tensor:
        inside, total = self._sums(stats).unbind(-1)
        return torch.where(total > 0, inside / total, 0).clamp_(0, 1)


class RandomScore(Score):
    """Uniform noise: the control that a real score has to beat."""

    needs = ()

    def value(self, params: Params, stats: Statistics) -> Tensor:
        return torch.rand(len(stats.views), generator=stats.generator, device=stats.views.device)


class NoScore(Score):
    """All zero, which leaves every threshold as it is."""

    needs = ()

    def value(self, params: Params, stats: Statistics) -> Tensor:
        return torch.zeros_like(stats.views)


NAMED_SCORES: dict[str, Score] = {
    **{name: globals()[score.class_name]() for name, score in SCORES.items()},
    "none": NoScore(),
}
_MAPS = {type(NAMED_SCORES[name]): score.pixel_map for name, score in SCORES.items() if score.pixel_map}
_MAP_CODE = {"error": "(image - photo).abs().mean(-1)", "mask": "mask"}


def needs(score: Score, statistic: Need) -> bool:
    return statistic in score.needs or (score.base is not None and statistic in score.base.needs)


def check_fed(score: Score, state: State, on_cuda: bool) -> None:
    """After a step: say at once, and not in the first round, that the host gives the score no maps.

    Photos without a mask may be skipped, so a missing mask is an error only if none can ever come.
    """
    if state.get("score_sums") is not None or type(score) not in _MAPS or "rows" not in state:
        return
    has_blend = state.get("blend_weights") is not None
    message = (
        f"{type(score).__name__} has observed nothing. Add this line before step_post_backward(), or choose "
        f"another score:\n    strategy.observe_map(state, info, {_MAP_CODE[_MAPS[type(score)]]})"
    )
    if not (on_cuda or has_blend):
        message += "\nOn the CPU, initialize_state() needs blend_weights=splat_densify.render.blend_weights."
    if _MAPS[type(score)] != "mask" or not (on_cuda or has_blend):
        raise InputError(message)
    if not has_blend:
        warn_once(state, f"{message}\nUnless a photo with a mask comes by then, the first round will fail.")


def check_needs(score: Score) -> None:
    if not set(score.needs) <= set(get_args(Need)):
        raise InputError(
            f"{type(score).__name__}.needs is {score.needs!r}, but it must be a tuple of some of "
            f"{get_args(Need)}. The other statistics are always there."
        )


def relative_scores(score: Score, params: Params, stats: Statistics) -> Tensor:
    """The score from 0 to 1, where 1 is its clipping quantile over the whole model."""
    values = score.value(params, stats)
    if values.shape != stats.views.shape:
        raise InputError(
            f"{type(score).__name__}.value() returned shape {tuple(values.shape)}, not one score for each of "
            f"{len(stats.views)} Gaussians."
        )
    values = values.detach().to(stats.views).masked_fill(stats.broken, 0)
    pool, _ = stats.ranks.gather(values)
    check_scores(pool)
    pool = pool[pool > 0]
    if len(pool) == 0:
        return values
    above = len(pool) - math.ceil(score.clip_quantile * len(pool))  # torch.quantile stops at 2^24 values
    ceiling = pool.topk(min(above + 1, len(pool)), sorted=False).values.min()
    return (values / ceiling).clamp_(max=1)


def threshold_factors(relative: Tensor, scaler: str, alpha: float, spread: Spread) -> Tensor:
    """t_i / t. The best score may lie on another shard, so it is appended for the scaler to find."""
    best = spread.gather(relative.max()[None])[0].max()
    scores = torch.cat([relative, best[None]]) * TOP_SCORE
    return getattr(GaussianScoreScaler, scaler)(1.0, scores, len(scores), alpha)[:-1]

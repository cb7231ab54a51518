"""Every tuned number of the trainer.

Points in time are shares of the run. Lengths are shares of the scene's extent (see `frame.py`).
A new field needs an entry in `upgrade.OLD_VALUES`, so that older checkpoints resume as they began.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, get_type_hints

from splat_densify.densify import ScoreStrategy
from splat_densify.errors import InputError
from splat_densify.train.config import StrategyName
from splat_densify.train.values import typed_table

_STANDARD_STEPS, _STANDARD_SIZE = 30_000, 1300
_FEWEST_VIEWS_A_ROUND = 10  # or an uncapped strategy splits again before the last split has helped


@dataclass(frozen=True)
class Tuning:
    """The defaults are those of the `score` strategy in a 30,000-step run; `tuning_for` adapts them."""

    # Learning rates at the start.
    means_rate: float = 1.6e-4
    scales_rate: float = 5e-3
    quats_rate: float = 1e-3
    opacities_rate: float = 5e-2
    sh0_rate: float = 2.5e-3
    shN_rate: float = 1.25e-4
    head_rate: float = 1e-3
    # The share of its start rate that a rate decays to by the end, if it is never reset.
    means_decay: float = 0.02
    decay: float = 1.0
    # The `resetting` schedule undoes the share `rate_rewind` of the decay at `rate_reset_at`.
    # The `triangular` one falls or rises `triangle_legs` times in a run.
    rate_reset_at: float = 0.6
    rate_rewind: float = 0.5
    triangle_legs: int = 5
    # The result is the mean of the parameters over this last share of the run, or since the last round.
    average_last: float = 0.1
    rmsprop_alpha: float = 0.999
    rmsprop_warmup: float = 0.4

    # The start: the cloud's share of the budget, and each scale as a multiple of the distance to neighbours.
    start_share: float = 0.6
    start_opacity: float = 0.5
    start_scale: float = 0.4
    head_start: float = 1.0
    # The extent is the radius of the camera path, held between these multiples of the viewing distance.
    extent_min: float = 0.25
    extent_max: float = 4.0

    # The loss. `alpha_weight` is for photos with alpha. The penalties multiply the mean opacity and scale.
    ssim_weight: float = 0.2
    alpha_weight: float = 0.5
    opacity_penalty: float = 0.0
    scale_penalty: float = 0.0
    # The SH degree rises by one this often. `sh_keep` chooses its non-zero coefficients at `sparsify_at`.
    sh_degree_every: float = 1 / 30
    sparsify_at: float = 0.8

    # Refinement. An `opacity_reset_every` of 0 means never. Gaussians larger than `prune_above` are pruned
    # after `prune_large_after` by gsplat's default strategy, and after the first opacity reset by `score`.
    refine_start: float = 0.05
    refine_stop: float = 0.6
    refine_every: float = 1 / 120
    grow_gradient: float = 8e-4
    duplicate_below: float = 0.01
    prune_opacity: float = 0.005
    prune_above: float = 0.1
    prune_large_after: float = 0.1
    opacity_reset_every: float = 0.0
    mcmc_noise: float = 5e5
    backdrop: float = ScoreStrategy.backdrop
    fade: float = ScoreStrategy.fade


def tuning_for(
    strategy: StrategyName, steps: int, max_size: int, overrides: Mapping[str, Any] | None = None
) -> Tuning:
    """The numbers for a strategy and a run of `steps` views at `max_size` pixels, with `overrides` on top."""
    haste = _STANDARD_STEPS / min(max(steps, 500), _STANDARD_STEPS)  # 1 in a standard run, 15 in 2,000 steps
    tuning = _for_strategy(_for_length(haste), strategy, haste, max_size)
    tuning = replace(tuning, refine_every=max(tuning.refine_every, min(_FEWEST_VIEWS_A_ROUND / steps, 0.2)))
    changes = typed_table(overrides or {}, get_type_hints(Tuning), "[tuning]")
    for name, value in changes.items():
        _check(name, value)
    tuning = replace(tuning, **changes)
    if tuning.refine_start >= tuning.refine_stop:
        raise InputError(
            f"In [tuning], refine_start ({tuning.refine_start:g}) must come before refine_stop "
            f"({tuning.refine_stop:g}). For no refinement at all, use --strategy none."
        )
    return tuning


def _for_length(haste: float) -> Tuning:
    """A shorter run takes larger steps, slows down less, and has fewer rounds."""
    base, boost = Tuning(), haste**0.41
    return replace(
        base,
        means_rate=base.means_rate * boost**1.25,
        means_decay=base.means_decay * boost,
        scales_rate=base.scales_rate * boost,
        quats_rate=base.quats_rate * boost,
        opacities_rate=base.opacities_rate * boost,
        sh0_rate=base.sh0_rate * boost,
        shN_rate=base.shN_rate * boost**1.6,
        refine_every=min(base.refine_every * boost**1.4, 0.04),
    )


def _for_strategy(tuning: Tuning, strategy: StrategyName, haste: float, max_size: int) -> Tuning:
    """gsplat's strategies get its trainer's settings above 15,000 steps, and tuned ones in shorter runs."""
    standard = haste < 2
    if strategy in ("gsplat-default", "gsplat-absgrad"):
        threshold = 2e-4 if strategy == "gsplat-default" else 8e-4
        tuning = replace(tuning, refine_start=min(haste / 60, 0.05), refine_every=min(haste / 300, 1 / 40))
        if standard:
            return replace(tuning, refine_stop=0.5, grow_gradient=threshold, opacity_reset_every=0.1)
        # gsplat's screen gradients take half the image as their unit of length, and come out larger in small
        # photos. A short run recovers neither from opacity resets nor from losing its large Gaussians.
        threshold *= max(_STANDARD_SIZE / max_size, 1) ** 1.4
        return replace(tuning, grow_gradient=threshold, prune_large_after=1.0)
    if strategy == "gsplat-mcmc":
        tuning = replace(
            tuning,
            start_share=0.95,  # it grows by only 5% a round
            refine_start=min(haste / 60, 0.05),
            refine_every=min(haste / 300, 0.008),
            opacity_penalty=max(0.01 / haste, 0.001),
            scale_penalty=max(0.01 / haste, 0.001),
            mcmc_noise=tuning.mcmc_noise * Tuning.means_rate / tuning.means_rate,
        )
        if standard:
            return replace(tuning, start_scale=0.1, refine_stop=5 / 6)
        return replace(tuning, refine_stop=0.7, mcmc_noise=0.2 * tuning.mcmc_noise)
    return tuning


_BELOW_ONE = ("start_opacity", "rmsprop_alpha", "prune_opacity")
_AT_MOST_ONE = (
    *("means_decay", "decay", "rate_reset_at", "rate_rewind", "rmsprop_warmup", "start_share"),
    *("ssim_weight", "sparsify_at", "refine_start", "refine_stop", "refine_every", "average_last"),
)
_POSITIVE = ("means_decay", "decay", "triangle_legs", "start_scale", "head_start", "extent_min", "extent_max")


def _check(name: str, value: float) -> None:
    if name in _BELOW_ONE and not 0 < value < 1:
        rule = "above 0 and below 1"
    elif name in _POSITIVE and value <= 0:
        rule = "above 0"
    elif name in _AT_MOST_ONE and value > 1:
        rule = "at most 1"
    elif value < 0:
        rule = "at least 0"
    else:
        return
    raise InputError(f"{name!r} in [tuning] is {value}, but it must be {rule}.")

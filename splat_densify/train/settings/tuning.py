"""The trainer's tuned numbers: the method's, and those of its loss and of gsplat's strategies.

Points in time are shares of the run. Lengths are shares of the scene's extent (see `frame.py`).
A new field needs an entry in `stored.checkpoints.ADDED`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, get_type_hints

from splat_densify.choices import OptimizerName
from splat_densify.densify import ScoreStrategy
from splat_densify.errors import InputError
from splat_densify.method.start import start_count
from splat_densify.method.tuning import MethodTuning, haste_of
from splat_densify.train.config import StrategyName
from splat_densify.values import Decay, Opacity, Share, Time, typed_table

_STANDARD_SIZE = 1300
_COARSE_FROM = 400  # pixels. Smaller photos take too little of a step's time for halving them to pay
_COARSER_BELOW = 4_000  # steps. Such a run learns too little of the finest detail to miss it
_STRIDED_FROM = 2_000  # steps. A shorter run loses as much by strides as by the steps that they pay for
WHOLE_PHOTOS: dict[str, Any] = {"coarse_until": 0.0, "strided_until": 0.0}
NO_SHAPING: dict[str, Any] = {"depth_weight": 0.0, "flat_weight": 0.0, "calm_colors": False}  # as in a host


@dataclass(frozen=True)
class Tuning(MethodTuning):
    """The defaults are those of the `score` strategy in a 30,000-step run; `tuning_for` adapts them."""

    # The loss. `alpha_weight` is for photos with alpha. The penalties multiply the mean opacity and scale.
    ssim_weight: Share = 0.2
    slope_weight: float = 0.5
    alpha_weight: float = 0.5
    # The weight of `solidity.DepthTerm`, and that of the alpha where a photo shows a plain background.
    depth_weight: float = 0.1
    empty_weight: float = 0.02
    # The weight of `terms/flat.py`, in a run without depth maps.
    flat_weight: float = 2.5
    # The weights of the two kinds of depth maps.
    metric_depth_weight: float = 1.5
    relative_depth_weight: float = 0.5
    opacity_penalty: float = 0.0
    scale_penalty: float = 0.0
    # Whether a pass over the photos alternates between unlike cameras; see `order.py`.
    spread_views: bool = True
    # Until `coarse_until`, photos have half their size, and no stride.
    coarse_until: Time = 0.5
    # The steps of a photo's gains and of its camera's turn, in radians, at one visit. Both decay to the share
    # `correction_decay` by the end.
    exposure_rate: float = 0.06
    poses_rate: float = 1e-3
    poses_start: Time = 0.1
    correction_decay: Decay = 0.05
    # Whether a run ends with `calming.py`.
    calm_colors: bool = True
    # `sh_keep` chooses its non-zero coefficients at `sparsify_at`.
    sparsify_at: Time = 0.8

    # Refinement. Gaussians larger than `prune_above` are pruned after `prune_large_after` by gsplat's
    # default strategy, and after the first opacity reset by `score`.
    grow_gradient: float = 8e-4
    duplicate_below: float = 0.01
    prune_opacity: Opacity = 0.005
    prune_above: float = 0.1
    prune_large_after: float = 0.1
    mcmc_noise: float = 5e5
    backdrop: float = ScoreStrategy.backdrop
    fade: float = ScoreStrategy.fade


def start_size(tuning: Tuning, strategy: StrategyName, budget: int) -> int:
    """The most Gaussians that a run starts with. Without a strategy, no room is left to grow."""
    return start_count(1.0 if strategy == "none" else tuning.start_share, budget)


def tuning_for(
    strategy: StrategyName,
    steps: int,
    max_size: int,
    overrides: Mapping[str, Any] | None = None,
    *,
    trained: bool = False,
    plain: bool = False,
    optimizer: OptimizerName = "rmsprop",
) -> Tuning:
    """The numbers for a strategy and a run of `steps` views at `max_size` pixels, with `overrides` on top.

    `trained`: the run starts from a trained model. `plain`: the photos have a plain background.
    """
    tuning = _for_strategy(Tuning.for_length(steps, optimizer), strategy, haste_of(steps), max_size)
    tuning = tuning.with_spaced_rounds(steps)
    # A very short run grows few floaters, and has no steps to spare for the shape.
    tuning = replace(tuning, flat_weight=tuning.flat_weight * min(max(steps - 200, 0) / 800, 1))
    if trained:
        tuning = tuning.for_trained_start()
    if trained or max_size < _COARSE_FROM:
        tuning = replace(tuning, **WHOLE_PHOTOS)
    elif steps < _COARSER_BELOW:
        tuning = replace(tuning, coarse_until=0.7)
    if steps < _STRIDED_FROM:
        tuning = replace(tuning, strided_until=0.0)
    if plain:
        tuning = replace(tuning, backdrop=0.0)
    tuning = replace(tuning, **typed_table(overrides or {}, get_type_hints(Tuning), "[tuning]"))
    if tuning.refine_start >= tuning.refine_stop:
        raise InputError(
            f"In [tuning], refine_start ({tuning.refine_start:g}) must come before refine_stop "
            f"({tuning.refine_stop:g}). For no refinement at all, use --strategy none."
        )
    return tuning


def _for_strategy(tuning: Tuning, strategy: StrategyName, haste: float, max_size: int) -> Tuning:
    """gsplat's strategies get its trainer's settings above 15,000 steps, and tuned ones in shorter runs."""
    standard = haste < 2
    if strategy in ("gsplat-default", "gsplat-absgrad"):
        threshold = 2e-4 if strategy == "gsplat-default" else 8e-4
        tuning = replace(tuning, refine_start=min(haste / 60, 0.05), refine_every=min(haste / 300, 1 / 40))
        tuning = replace(tuning, start_share=0.6)  # it has no cap, so a larger start only adds to its count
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
        noise = 0.06 * tuning.mcmc_noise
        return replace(tuning, start_share=1.0, refine_stop=0.7, mcmc_noise=noise, prune_opacity=0.03)
    return tuning

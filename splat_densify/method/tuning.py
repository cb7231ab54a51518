"""The tuned numbers of the method, for hosts and for our own trainer alike.

Points in time are shares of the run. Lengths are shares of the scene's extent. A new field needs an entry in
`stored.checkpoints.ADDED`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from splat_densify.choices import OptimizerName
from splat_densify.values import (
    BelowOne,
    Decay,
    Opacity,
    Positive,
    PositiveInt,
    Share,
    Time,
    TimeOrNever,
    UsuallyShare,
    check_fields,
)

_T = TypeVar("_T", bound="MethodTuning")

_TRAINED_RATES = {"means": 0.75, "scales": 0.75, "quats": 0.75, "opacities": 0.5, "sh0": 0.5, "shN": 0.5}
_STANDARD_VIEWS, _LONG_VIEWS, _POOLING_VIEWS = 30_000, 7_000, 4_000
_FEWEST_VIEWS_A_ROUND = 10  # or an uncapped strategy splits again before the last split has helped


def haste_of(views: float) -> float:
    """1 in a standard run or a longer one, and 15 in a run that renders 2,000 views."""
    return _STANDARD_VIEWS / min(max(views, 500), _STANDARD_VIEWS)


def _boost(views: float) -> float:
    return haste_of(views) ** 0.41


@dataclass(frozen=True)
class MethodTuning:
    """The defaults have gsplat's rates. A run takes its numbers from `for_length`."""

    # Learning rates at the start.
    means_rate: float = 1.6e-4
    scales_rate: float = 5e-3
    quats_rate: float = 1e-3
    opacities_rate: float = 5e-2
    sh0_rate: float = 2.5e-3
    shN_rate: float = 1.25e-4
    head_rate: float = 1e-3
    # The share of its start rate that a rate decays to by the end, if it is never reset.
    means_decay: Decay = 0.02
    decay: Decay = 1.0
    # The `resetting` schedule undoes the share `rate_rewind` of the decay at `rate_reset_at`.
    # The `triangular` one falls or rises `triangle_legs` times in a run.
    rate_reset_at: TimeOrNever = 0.6
    rate_rewind: Share = 0.5
    triangle_legs: PositiveInt = 5
    # The result is the mean of the parameters over this last share of the run, or since the last round.
    average_last: TimeOrNever = 0.1
    rmsprop_alpha: BelowOne = 0.999
    rmsprop_warmup: UsuallyShare = 0.4
    # RMSprop steps positions along each Gaussian's own axes, by this power of its scales; 0: does not.
    axes_power: Share = 0.5
    # It also turns rotations about those axes, anchors shN to sh0, and adds this drift to all but colours.
    own_turns: bool = True
    anchor_colors: bool = True
    drift: float = 2.5
    # In one update, a position moves at most this multiple of its Gaussian's longest scale (along own axes
    # only), and a log scale by at most this much, times the root of the views. 0 is no bound.
    means_max_step: float = 0.25
    scales_max_step: float = 0.03
    # From `pool_from` on, the Gaussians move only once for this many views, by the sum of their gradients.
    pooled_views: PositiveInt = 1
    pool_from: Time = 0.3
    # Whether a row without a gradient may wait, and make up for its missed updates when it returns.
    skip_unseen: bool = True
    # Until then, `stride` picks one pixel of each 2 x 2 block. Fine contrast needs whole photos at the end.
    strided_until: TimeOrNever = 0.85

    # The start: the cloud's share of the budget, and each scale as a multiple of the distance to neighbours.
    start_share: UsuallyShare = 0.85
    start_opacity: Opacity = 0.5
    start_scale: Positive = 0.4
    head_start: Positive = 1.0
    # The extent is the radius of the camera path, held between these multiples of the viewing distance.
    extent_min: float = 0.25
    extent_max: Positive = 4.0

    # The SH degree rises by one this often.
    sh_degree_every: TimeOrNever = 1 / 30
    # Refinement. An `opacity_reset_every` of 0 means never.
    refine_start: Time = 0.02
    refine_stop: Time = 0.6
    refine_every: Time = 1 / 120
    opacity_reset_every: TimeOrNever = 0.0

    def __post_init__(self) -> None:
        check_fields(self, "{!r} in [tuning]".format)

    @classmethod
    def for_length(cls: type[_T], views: int, optimizer: OptimizerName = "rmsprop") -> _T:
        """A run that renders fewer views takes larger steps, slows down less, and has fewer rounds."""
        base = cls()
        # Below 1,500 views most rows stay young throughout, and long first steps would shake them all.
        youth = max(haste_of(views) - 20, 0) / 40
        # Below 300 there is hardly time to close the gaps between the start's Gaussians, or to paint a sky.
        rush = min(max(300 - views, 0) / 200, 1)
        # From 7,000 to 30,000 the rates stay as they are, and the rounds go on for longer instead.
        pace = _LONG_VIEWS * max(views / _STANDARD_VIEWS, min(views / _LONG_VIEWS, 1))
        leisure = min(max(math.log(views / _LONG_VIEWS, _STANDARD_VIEWS / _LONG_VIEWS), 0), 1)
        rates = base._rates_for(pace)
        return replace(
            base,
            **rates | {"sh0_rate": rates["sh0_rate"] * (1 + rush)},
            start_scale=base.start_scale + 0.15 * rush,
            scales_max_step=base.scales_max_step + 0.04 * rush,
            rmsprop_warmup=base.rmsprop_warmup + 0.4 * youth,
            refine_every=min(base.refine_every * _boost(views) ** 1.4, 0.04),
            refine_stop=base.refine_stop + 0.2 * leisure,
            rate_reset_at=base.rate_reset_at + 0.2 * leisure,
            pooled_views=4 if views >= _POOLING_VIEWS and optimizer == "rmsprop" else 1,
        ).with_spaced_rounds(views)

    def _rates_for(self, views: float) -> dict[str, Any]:
        powers = {"means_rate": 1.25, "means_decay": 1, "shN_rate": 1.6}
        powers |= {f"{name}_rate": 1 for name in ("scales", "quats", "opacities", "sh0")}
        return {name: getattr(self, name) * _boost(views) ** power for name, power in powers.items()}

    def with_spaced_rounds(self: _T, views: int) -> _T:
        """With enough views between two rounds, in a run that renders `views`."""
        return replace(self, refine_every=max(self.refine_every, min(_FEWEST_VIEWS_A_ROUND / views, 0.2)))

    def for_trained_start(self: _T) -> _T:
        """For a run that continues from a trained model, which full rates would shake apart."""
        rates: dict[str, Any] = {
            f"{name}_rate": getattr(self, f"{name}_rate") * share for name, share in _TRAINED_RATES.items()
        }
        # Every row is new to the optimiser, so the long first steps that help a child would hit them all.
        return replace(
            self,
            sh_degree_every=0.0,
            rmsprop_warmup=1.0,
            refine_every=min(1.5 * self.refine_every, 1.0),
            **rates,
        )

    def extent(self, camera_radius: float, viewing_distance: float = 1.0) -> float:
        return min(max(camera_radius, self.extent_min * viewing_distance), self.extent_max * viewing_distance)

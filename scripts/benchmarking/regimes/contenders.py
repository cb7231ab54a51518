"""Who is compared: gsplat's two strategies, each as shipped and given all else of ours, and ours."""

from benchmarking.runs import Flags, merged
from splat_densify.method import MethodTuning
from splat_densify.train.settings.tuning import tuning_for

ABSGRAD_SHIPPED, MCMC_SHIPPED = "absgrad, as shipped", "MCMC, as shipped"
ABSGRAD_GIVEN, MCMC_GIVEN = "absgrad, given all else", "MCMC, given all else"
OURS = "ours"

# The `simple_trainer.py` of gsplat 1.5.3, with its schedule scaled to the run as by `--steps-scaler`.
# Every number is written out, so that no default of ours can reach it.
_HOST: Flags = {
    **{
        "optimizer": "adam",
        "schedule": "exponential",
        "exposure": "off",
        "background": "none",
        "stereo": "off",
    },
    "tuning": {
        **{"means_rate": 1.6e-4, "scales_rate": 5e-3, "quats_rate": 1e-3, "opacities_rate": 5e-2},
        **{"sh0_rate": 2.5e-3, "shN_rate": 1.25e-4, "means_decay": 0.01, "decay": 1.0, "average_last": 0.0},
        **{"extent_min": 0.0, "extent_max": 1e6, "sh_degree_every": 1 / 30, "start_share": 1.0},
        **{
            "ssim_weight": 0.2,
            "slope_weight": 0.0,
            "depth_weight": 0.0,
            "flat_weight": 0.0,
            "calm_colors": False,
            "coarse_until": 0.0,
            "strided_until": 0.0,
            "spread_views": False,
        },
        **{"refine_start": 1 / 60, "refine_every": 1 / 300, "prune_opacity": 0.005, "pooled_views": 1},
    },
}
_DEFAULT_PRESET: Flags = {
    "strategy": "gsplat-absgrad",
    "tuning": {
        **{"start_opacity": 0.1, "start_scale": 1.0, "refine_stop": 0.5, "start_share": 0.6},
        **{"opacity_reset_every": 0.0, "prune_large_after": 0.1},  # that release never resets
    },
}
_MCMC_PRESET: Flags = {
    "strategy": "gsplat-mcmc",
    "tuning": {
        **{"start_opacity": 0.5, "start_scale": 0.1, "refine_stop": 5 / 6},
        **{"opacity_penalty": 0.01, "scale_penalty": 0.01, "mcmc_noise": 5e5},
    },
}

CONTENDERS: dict[str, Flags] = {
    ABSGRAD_SHIPPED: merged(_HOST, _DEFAULT_PRESET),
    MCMC_SHIPPED: merged(_HOST, _MCMC_PRESET),
    ABSGRAD_GIVEN: {"strategy": "gsplat-absgrad"},
    MCMC_GIVEN: {"strategy": "gsplat-mcmc"},
    OURS: {},
}
ALL = tuple(CONTENDERS)
UNCHANGING = ABSGRAD_SHIPPED, MCMC_SHIPPED

_TUNED = (
    *("start_share", "start_scale", "prune_opacity", "prune_large_after", "opacity_reset_every"),
    *("opacity_penalty", "scale_penalty", "mcmc_noise"),
)
# For runs of 7,000 steps or more. `DefaultStrategy` can start so large only because its count is steered.
_RETUNED = {ABSGRAD_GIVEN: {"start_share": 0.85}, MCMC_GIVEN: {"prune_opacity": 0.1}}


def flags_of(contender: str, run: Flags) -> Flags:
    """Any other name than those of `ALL` is a commit, which runs with its own defaults.

    In a long run, the command gives gsplat's strategies their own settings. Here they stay tuned.
    """
    flags, steps = merged(CONTENDERS.get(contender, {}), run), run.get("steps", 0)
    if contender in _RETUNED and steps >= 7_000:
        tuned = tuning_for(flags["strategy"], 7_000, 1300)
        flags["tuning"] = {name: getattr(tuned, name) for name in _TUNED} | _RETUNED[contender]
        if steps > 15_000:
            flags["tuning"]["refine_stop"] = MethodTuning.for_length(steps).refine_stop
    return flags

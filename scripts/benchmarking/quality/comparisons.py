"""The score strategy against gsplat's, at equal Gaussian count.

`DefaultStrategy` has no cap, so it runs first, with absgrad, and its final count is the others' budget.
Without absgrad it cannot be given a count either, so its threshold is searched until it lands near. That
takes several runs, so it gets one seed, and only with --standard.
"""

from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from benchmarking.runs import Flags, Metrics, Runner, each, markdown, mean, merged
from splat_densify.errors import InputError
from splat_densify.train.settings.tuning import Tuning

ABSGRAD, PLAIN, MCMC, OURS = "gsplat-absgrad", "gsplat-default", "gsplat-mcmc", "score"
START_BUDGET = 10_000  # for DefaultStrategy, a budget only thins the start cloud
# The optimiser and the loss of gsplat's simple_trainer.py.
STOCK_ADAM: Flags = {
    "optimizer": "adam",
    "schedule": "exponential",
    "opacity_head": False,
    "exposure": "off",
    "stereo": "off",
    "tuning": {
        **{name: getattr(Tuning, name) for name in vars(Tuning()) if name.endswith("_rate")},
        **{"means_decay": 0.01, "decay": 1.0, "average_last": 0.0, "mcmc_noise": 0.06 * Tuning.mcmc_noise},
        **{"depth_weight": 0.0, "coarse_until": 0.0, "spread_views": False, "slope_weight": 0.0},
    },
}
RECIPES = {
    "mipnerf360-outdoor": ("bicycle", "flowers", "garden", "stump", "treehill"),
    "mipnerf360-indoor": ("bonsai", "counter", "kitchen", "room"),
    "tanks-and-temples": ("train", "truck"),
    "deep-blending": ("drjohnson", "playroom"),
}

Results = dict[str, list[Metrics]]  # by strategy, one for each seed


class Seeds(NamedTuple):
    ours: int
    baselines: int


def standard_recipe(scene: str) -> Flags:
    for recipe, scenes in RECIPES.items():
        if scene.lower() in scenes:
            return {"recipe": Path(__file__).resolve().parents[3] / "scenes" / f"{recipe}.toml"}
    known = ", ".join(name for scenes in RECIPES.values() for name in scenes)
    raise InputError(f"--standard has no recipe for the scene {scene}. It knows {known}.")


def _flags(strategy: str, protocol: Flags, *more: Flags) -> Flags:
    start = {} if "recipe" in protocol else {"budget": START_BUDGET}
    return merged({"strategy": strategy}, start, protocol, *more)


def at_equal_count(runner: Runner, scene: str, size: Flags) -> Flags:
    """The flags of our run in the headline, whose budget is the count that `gsplat-absgrad` ends on."""
    return size | {"budget": runner.run(scene, _flags(ABSGRAD, size))["gaussians"]}


def _plain_threshold(runner: Runner, scene: str, protocol: Flags, count: int) -> Flags:
    """The closest of up to three tries. The count falls a little faster than the threshold rises."""
    flags: Flags = {}
    tries = []
    for _ in range(3):
        run = runner.run(scene, _flags(PLAIN, protocol, flags))
        ratio = run["gaussians"] / count
        tries.append((abs(ratio - 1.02), flags))
        if 0.97 <= ratio <= 1.1:
            break
        flags = {"tuning": {"grow_gradient": float(f"{run['tuning']['grow_gradient'] * ratio**0.8:.3g}")}}
    return min(tries, key=lambda attempt: attempt[0])[1]


def _in_place_of(run: Metrics) -> Flags:
    tuning = {name: run["tuning"][name] for name in ("refine_start", "refine_stop", "refine_every")}
    start = run["tuning"]["start_share"] * run["budget"]
    return {
        "budget": run["gaussians"],
        "tuning": tuning | {"start_share": min(start / run["gaussians"], 1.0)},
    }


def _equal_count(
    runner: Runner, scene: str, protocol: Flags, seeds: Seeds, strategies: tuple[str, ...], in_place: bool
) -> Results:
    """With `in_place`, ours gets the start and the rounds of the first run, as after the one-line edit."""
    first = each(lambda s: runner.run(scene, _flags(ABSGRAD, protocol, {"seed": s})), range(seeds.baselines))

    def follow(strategy: str) -> list[Metrics]:
        if strategy == PLAIN:
            match, count = _plain_threshold(runner, scene, protocol, first[0]["gaussians"]), 1
        else:
            match = (
                _in_place_of(first[0]) if strategy == OURS and in_place else {"budget": first[0]["gaussians"]}
            )
            count = seeds.ours if strategy == OURS else seeds.baselines
        return each(lambda s: runner.run(scene, _flags(strategy, protocol, match, {"seed": s})), range(count))

    return {ABSGRAD: first, **dict(zip(strategies, each(follow, strategies), strict=True))}


def _table(results: dict[str, Results]) -> str:
    rows, leads = [], []
    for scene, by_strategy in results.items():
        for strategy, runs in by_strategy.items():
            spread = f" ± {stdev(run['psnr'] for run in runs):.2f}" if len(runs) > 1 else ""
            scores = f"{mean(runs, 'psnr'):.2f}{spread}", f"{mean(runs, 'ssim'):.4f}"
            solidity = "" if runs[0]["solidity"] is None else f"{mean(runs, 'solidity'):.3f}"
            rows.append([scene, strategy, *scores, solidity, f"{mean(runs, 'gaussians'):,.0f}"])
        theirs = [runs for strategy, runs in by_strategy.items() if strategy != OURS]
        leads.append([mean(by_strategy[OURS], k) - max(mean(r, k) for r in theirs) for k in ("psnr", "ssim")])
    listed = ", ".join(f"{scene} {lead[0]:+.2f}" for scene, lead in zip(results, leads, strict=True))
    psnr, ssim = (fmean(column) for column in zip(*leads, strict=True))
    table = markdown(["scene", "strategy", "PSNR", "SSIM", "solidity", "Gaussians"], rows)
    summary = f"{listed}; mean {psnr:+.2f} dB, SSIM {ssim:+.4f}"
    return f"{table}\n\nLead over each scene's best gsplat strategy: {summary}."


def _compare(
    runner: Runner,
    protocols: dict[str, Flags],
    seeds: Seeds,
    strategies: tuple[str, ...],
    in_place: bool = False,
) -> str:
    results = each(
        lambda scene: _equal_count(runner, scene, protocols[scene], seeds, strategies, in_place), protocols
    )
    return _table(dict(zip(protocols, results, strict=True)))


def headline(runner: Runner, protocols: dict[str, Flags], seeds: Seeds, plain: bool) -> str:
    return _compare(runner, protocols, seeds, (PLAIN, MCMC, OURS) if plain else (MCMC, OURS))


def stock_adam(runner: Runner, size: Flags, seeds: Seeds) -> str:
    """What the one-line edit gives."""
    return _compare(
        runner, dict.fromkeys(runner.scenes, size | STOCK_ADAM), seeds, (MCMC, OURS), in_place=True
    )


def long_run(runner: Runner, scene: str, size: Flags) -> str:
    protocol = {
        "steps": 10 * size["steps"],
        "max_size": size["max_size"] * 81 // 25,
        "budget": 6 * START_BUDGET,
        "tuning": {"grow_gradient": 0.004},  # keeps the count at what a CPU trains in minutes
    }
    return _compare(runner, {scene: protocol}, Seeds(1, 1), (MCMC, OURS))

"""The settings of a run with nothing left open: all that decides its result, apart from the dataset."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

import torch

from splat_densify.choices import ScoreOptions
from splat_densify.data.background import plain_background
from splat_densify.data.dataset import Dataset
from splat_densify.data.exposure import UNSTEADY, exposure_spread
from splat_densify.data.splats import Splats
from splat_densify.densify import RegionScore, ScoreStrategy
from splat_densify.densify.scores import NAMED_SCORES
from splat_densify.errors import InputError
from splat_densify.method import Method
from splat_densify.train.config import TrainConfig, flag
from splat_densify.train.config.background import Color, background_name, parse_background
from splat_densify.train.config.flags import MethodFlags
from splat_densify.train.depth_use import DepthUse, choose_depth
from splat_densify.train.focus import focus_box, focus_flag
from splat_densify.train.memory import most_gaussians, total_bytes
from splat_densify.train.settings.tuning import Tuning, start_size, tuning_for
from splat_densify.train.start.init import check_init, read_init
from splat_densify.train.start.stereo import seeds_wanted

_CALM_FROM_PASSES = 15  # over the photos. Calming costs about one, and a shorter run has little to calm
_SCORE_FLAGS = tuple(vars(ScoreOptions()))
_SET_BY_THE_TRAINER = (
    *("budget", "ranks", "verbose", "refine_start_iter", "refine_stop_iter", "refine_every", "reset_every"),
    *("grow_grad2d", "grow_scale3d", "prune_opa", "prune_scale3d", "backdrop", "fade", *_SCORE_FLAGS),
    *("max_steps", "trained", "spatial_order"),
)


@dataclass(frozen=True, kw_only=True)
class Settings(MethodFlags):  # type: ignore[misc]
    """The fields are those of `TrainConfig`. Checkpoints store them, so new defaults cannot alter a run.

    A new field needs an entry in `stored.checkpoints.ADDED`.
    """

    steps: int
    budget: int
    max_size: int
    opacity_head: bool
    views_per_step: int
    init: str | None
    background: Color | None
    """None: there is no plain background, and an empty pixel is black."""
    exposure: bool
    exposure_spread: float | None
    """What `--exposure auto` went by."""
    tuning: Tuning
    strategy_fields: dict[str, Any]
    """The fields of `ScoreStrategy` that neither a flag nor `tuning` sets."""
    focus: tuple[float, ...] | None = None
    """The box of `focus.py`."""
    stereo_seeds: int = 0
    """The most start points to take from matching the photos."""
    depth_maps: dict[str, Any] = field(default_factory=dict)
    """The fields of a `DepthUse`."""

    @property
    def depth_use(self) -> DepthUse:
        return DepthUse(**self.depth_maps)

    def calms(self, photos: int) -> bool:
        """Whether the run ends by calming its colours, which would undo sparse or frozen harmonics."""
        is_free = self.sh_keep == 1 and min(self.tuning.sh0_rate, self.tuning.shN_rate) > 0
        return self.tuning.calm_colors and is_free and self.steps >= _CALM_FROM_PASSES * photos

    @property
    def updates(self) -> int:
        """Optimiser steps in the run. The last one has fewer views if they do not divide evenly."""
        return -(-self.steps // self.views_per_step)

    @property
    def score_options(self) -> dict[str, Any]:
        """The fields of `ScoreStrategy` that flags set."""
        return {name: getattr(self, name) for name in _SCORE_FLAGS}

    @property
    def start_size(self) -> int:
        return start_size(self.tuning, self.strategy, self.budget)

    @property
    def method(self) -> Method:
        choices: dict[str, Any] = {"optimizer": self.optimizer, "schedule": self.schedule}
        return Method(self.updates, self.views_per_step, tuning=self.tuning, **choices)

    def update_at(self, share: float) -> int:
        """A share of the run as a number of updates, which is 0 only for a share of 0."""
        return self.method.update_at(share)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Settings":
        """The inverse of `asdict`. A missing number is an error, never today's default."""
        tuning = Tuning(**{f.name: values["tuning"][f.name] for f in fields(Tuning)})
        return cls(tuning=tuning, **{f.name: values[f.name] for f in fields(cls) if f.name != "tuning"})


class _Capacity(NamedTuple):
    """Bounds on the automatic choices, so that a default run on this kind of device takes minutes."""

    max_size: int
    fewest_steps: int
    most_steps: int
    pixels_per_gaussian: int
    most_gaussians: int


_CPU = _Capacity(640, 3_000, 12_000, 40, 200_000)
_GPU = _Capacity(1600, 10_000, 150_000, 4, 3_000_000)
_STEPS_PER_PHOTO = 25
_FEWEST_GAUSSIANS = 5_000
_AMPLE_BYTES_PER_GAUSSIAN = 4_000  # several times the parameters, their gradients and the optimiser's state


def resolve(
    config: TrainConfig, dataset: Dataset, device: torch.device | str = "cpu", ranks: int = 1
) -> Settings:
    """Fill in whatever `config` leaves open, to suit the dataset and the device."""
    config, device = config.completed(), torch.device(device)
    capacity = _CPU if device.type == "cpu" else _GPU
    max_size = config.max_size or _max_size(dataset, config.downscale, capacity)
    steps = config.steps or _steps(dataset, capacity)
    start = _init(config, dataset, device)
    budget = config.budget or len(start or ()) or _budget(dataset.with_max_size(max_size), capacity, device)
    background = _background(config, dataset, start)
    spread = exposure_spread(dataset) if config.exposure == "auto" else None
    if config.strategy in ("score", "gsplat-mcmc"):
        _check_room(budget, config.sh_degree, device)
    chosen = {f.name: getattr(config, f.name) for f in fields(MethodFlags)} | _score_options(config)
    tuning = tuning_for(
        config.strategy,
        steps,
        max_size,
        config.tuning,
        trained=start is not None,
        plain=background is not None,
        optimizer=config.optimizer,
    )
    room = start_size(tuning, config.strategy, budget) if start is None else 0
    depth = choose_depth(config.depth, config.depth_kind, dataset, device)
    stereo = "off" if config.stereo == "auto" and depth.fills_start else config.stereo
    return Settings(
        **chosen,
        steps=steps,
        budget=budget,
        max_size=max_size,
        opacity_head=_opacity_head(config),
        views_per_step=config.views_per_step or ranks,
        init=None if config.init is None else str(config.init.resolve()),
        background=background,
        exposure=(spread or 0) > UNSTEADY if config.exposure == "auto" else config.exposure == "on",
        exposure_spread=spread,
        tuning=tuning,
        strategy_fields={name: getattr(ScoreStrategy, name) for name in stored_strategy_fields()},
        focus=None if config.focus is None else focus_box(config.focus, dataset),
        stereo_seeds=seeds_wanted(stereo, dataset.with_max_size(max_size), room, budget, steps),
        depth_maps={} if depth == DepthUse() else asdict(depth),
    )


def stored_strategy_fields() -> list[str]:
    """The names in `Settings.strategy_fields`."""
    return [f.name for f in fields(ScoreStrategy) if f.init and f.name not in _SET_BY_THE_TRAINER]


def explain(config: TrainConfig, settings: Settings, dataset: Dataset) -> list[str]:
    """Sentences on what `resolve` chose by itself, and on flags that do nothing."""
    notes = []
    sized = {"steps": config.steps, "budget": config.budget, "max_size": config.max_size or config.downscale}
    if config.init is not None:
        del sized["budget"]  # the file's count
    if chosen := [f"{flag(name)} {getattr(settings, name)}" for name, given in sized.items() if not given]:
        notes.append(f"Chose {' '.join(chosen)} for this device and {len(dataset.train):,} training photos.")
    if config.background == "auto" and settings.background is not None:
        notes.append(
            f"The background is plain, so the run has --background {background_name(settings.background)} "
            "and the result holds the subject alone. --background none turns that off."
        )
    if config.exposure == "auto" and settings.exposure:
        notes.append(
            f"The photos disagree about the same points by {settings.exposure_spread:.0%}, so each gets a "
            "learned colour correction. Judge the result by its corrected PSNR. --exposure off prevents it."
        )
    if note := settings.depth_use.note:
        notes.append(note)
    if config.stereo == "auto" and settings.stereo_seeds:
        notes.append(
            f"The dataset's {len(dataset.points):,} points are few for this budget, so more come from "
            "matching the photos. --stereo off prevents it."
        )
    if config.stereo == "on" and not settings.stereo_seeds:
        notes.append("--stereo has nothing to add: the start is full without it.")
    idle = [flag(name) for name in _SCORE_FLAGS if getattr(config, name) is not None]
    if idle and settings.strategy != "score":
        notes.append(f"--strategy {settings.strategy} does not use {', '.join(idle)}.")
    if config.importance and (settings.strategy, settings.score) != ("score", "importance"):
        notes.append("With this strategy and score, --importance only measures the subject's PSNR.")
    if config.focus == "auto" and settings.focus is not None:
        notes.append(f"The cameras aim at one place, so the run has --focus={focus_flag(settings.focus)}")
    if config.focus is not None and settings.strategy != "score":
        notes.append("With this strategy, --focus only measures the subject's PSNR.")
    if config.init and config.budget and settings.strategy in ("gsplat-default", "gsplat-absgrad"):
        notes.append(
            f"--strategy {settings.strategy} has no limit on the count, so with --init it does not use "
            "--budget. --strategy score shrinks or grows a model to it."
        )
    if settings.views_per_step == 1 and "aggregator" in config.given():
        notes.append("--aggregator has no effect with one view a step; see --views-per-step.")
    if settings.steps < len(dataset.train):
        notes.append(f"{settings.steps:,} steps will not show all {len(dataset.train):,} training photos.")
    return notes


def _init(config: TrainConfig, dataset: Dataset, device: torch.device) -> Splats | None:
    if config.init is None:
        return None
    splats = read_init(config.init)
    if len(splats) > (most := most_gaussians(device, config.sh_degree)):
        raise InputError(
            f"--init {config.init} has {len(splats):,} Gaussians, but this device trains fewer than "
            f"{most:,}. Lower --sh-degree, or crop the file with `splat-densify export --crop`."
        )
    if config.strategy in ("none", "gsplat-mcmc") and len(splats) > (config.budget or len(splats)):
        raise InputError(
            f"--init {config.init} has {len(splats):,} Gaussians, and --strategy {config.strategy} cannot "
            f"shrink it to --budget {config.budget}. Use --strategy score."
        )
    check_init(config.init, splats, dataset)
    return splats


def _background(config: TrainConfig, dataset: Dataset, start: Splats | None) -> Color | None:
    if config.background != "auto":
        return parse_background(config.background)
    return start.background if start is not None and any(start.background) else plain_background(dataset)


def _max_size(dataset: Dataset, downscale: int | None, capacity: _Capacity) -> int:
    own = max(max(view.size(None)) for view in dataset.views)
    if not downscale:
        return min(capacity.max_size, own)
    if dataset.photo_folder.name == f"images_{downscale}":
        return own
    longest = max(max(view.lens.width, view.lens.height) for view in dataset.views)
    return max((2 * longest + downscale) // (2 * downscale), 1)  # halves round up, as in Mip-NeRF 360


def _steps(dataset: Dataset, capacity: _Capacity) -> int:
    steps = round(_STEPS_PER_PHOTO * len(dataset.train), -2)
    return min(max(steps, capacity.fewest_steps), capacity.most_steps)


def _budget(dataset: Dataset, capacity: _Capacity, device: torch.device) -> int:
    """Photos overlap, so the surface that they show grows more slowly than their number."""
    pixels = sum(dataset.cameras[i].width * dataset.cameras[i].height for i in dataset.train)
    budget = pixels / math.sqrt(len(dataset.train)) / capacity.pixels_per_gaussian
    budget = min(budget, total_bytes(device) / _AMPLE_BYTES_PER_GAUSSIAN)
    return min(max(round(int(budget), -3), _FEWEST_GAUSSIANS), capacity.most_gaussians)


def _check_room(budget: int, sh_degree: int, device: torch.device) -> None:
    """Refuse now a budget that the strategy would grow towards until memory runs out."""
    if budget > (most := most_gaussians(device, sh_degree)):
        raise InputError(
            f"--budget {budget} cannot fit: the device's {total_bytes(device) / 2**30:.1f} GiB "
            f"hold fewer than {most:,} Gaussians in training. Lower the budget or --sh-degree."
        )


def _score_options(config: TrainConfig) -> dict[str, Any]:
    """The user's choices, and the defaults that suit the other flags."""
    options = ScoreOptions()
    if config.init is not None:  # it has been sifted already, and a short run would not make up for the loss
        options.recycle = 0.0
    if config.importance is not None:
        options.score = "importance"
    elif config.score == "importance":
        raise InputError("--score importance needs masks of the subject. Give their folder as --importance.")
    vars(options).update(
        {name: value for name in _SCORE_FLAGS if (value := getattr(config, name)) is not None}
    )
    if options.alpha is None:
        options.alpha = (NAMED_SCORES[options.score] if config.focus is None else RegionScore).alpha
    return vars(options)


def _opacity_head(config: TrainConfig) -> bool:
    baseline = config.strategy.startswith("gsplat-")
    if baseline and config.opacity_head:
        raise InputError(
            f"--strategy {config.strategy} reads opacities without the head, so it would prune and reset the "
            "wrong Gaussians. Leave out --opacity-head."
        )
    return not baseline if config.opacity_head is None else config.opacity_head

"""What a user asks of a run. One declaration gives a flag, its help and its default."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, get_args

from tyro.conf import FlagConversionOff, Positional, Suppress, arg

from splat_densify.choices import AggregatorName, OptimizerName, ScheduleName, ScoreOptions
from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from splat_densify.train.config.background import parse_background
from splat_densify.train.config.recipe import read_recipe
from splat_densify.values import Share, between, box_corners, check_fields, field_name, hints_of

MAX_GAUSSIANS = 50_000_000

DeviceName = Literal["auto", "cpu", "cuda"]
StrategyName = Literal["score", "gsplat-default", "gsplat-absgrad", "gsplat-mcmc", "none"]
_Switch = Literal["auto", "on", "off"]

_T = TypeVar("_T")
_Auto = Annotated[_T | None, arg(help_behavior_hint="")]  # The help itself says what None stands for.
_Steps = Annotated[int, between(1, 10**9)]
_Few = Annotated[int, between(1, 1024)]


@dataclass(frozen=True, kw_only=True)
class _CommonFlags:
    """The flags that most runs need. They are in a base class so that the help lists them first."""

    dataset: Annotated[Positional[Path], arg(metavar="DATASET")]
    """A folder with photos and a COLMAP model or a transforms.json."""
    out: Annotated[Path, arg(metavar="DIR")]
    """The folder that receives the run."""
    steps: _Auto[_Steps] = None
    """Training views to render; more is slower and better. Default: chosen for the device and dataset."""
    budget: _Auto[Annotated[int, between(1, MAX_GAUSSIANS)]] = None
    """The Gaussians to end on; more gives finer detail and larger files. Default: chosen likewise."""
    device: DeviceName = "auto"
    """Where to train. `auto` takes a GPU if a trial render works on it."""
    recipe: _Auto[Path] = None
    """Settings by name, such as web or preview, or a TOML file of them. Flags override it."""
    resume: bool = False
    """Continue the run in --out from its checkpoint, with the settings stored there."""
    overwrite: bool = False
    """Replace the run in --out."""


def _open_flag(name: str, hint: Any) -> tuple[str, Any, None]:
    """A field of `ScoreOptions` that is None until it is resolved, since other flags change its default."""
    kind, *marks, doc = get_args(hint)
    usual = getattr(ScoreOptions, name)
    words = doc.documentation + ("" if usual is None else f" Usually {usual}.")
    return name, Annotated[(kind | None, *marks, arg(help=words, help_behavior_hint=""))], None


if TYPE_CHECKING:
    _ScoreFlags = ScoreOptions
else:
    _ScoreFlags = make_dataclass(
        "_ScoreFlags",
        [_open_flag(*item) for item in hints_of(ScoreOptions).items()],
        frozen=True,
        kw_only=True,
    )


@dataclass(frozen=True, kw_only=True)
class MethodFlags(_ScoreFlags):  # type: ignore[misc]
    """The flags that a run's `Settings` inherit."""

    strategy: StrategyName = "score"
    """How Gaussians are added and removed. The gsplat ones are gsplat's own classes."""
    optimizer: OptimizerName = "rmsprop"
    """The optimiser of the Gaussians. The rates are tuned for RMSprop, which also keeps less state."""
    schedule: ScheduleName = "resetting"
    """How the learning rates change during the run."""
    aggregator: AggregatorName = "mean"
    """How the gradients of an update's views are combined for each Gaussian."""
    sh_degree: Annotated[int, between(0, 3)] = 3
    """Degree of the spherical harmonics, 0 to 3; lower is faster and less shiny."""
    sh_keep: Share = 1.0
    """Share of the view-dependent colour coefficients that stay non-zero; lower compresses better."""
    refine_poses: bool = False
    """Correct the training cameras' poses, and write them as a model into --out."""
    seed: Annotated[int, between(0, 2**32 - 1)] = 0
    """Seeds the start cloud, the order of the photos and the strategy."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig(MethodFlags, DatasetOptions, _CommonFlags):  # type: ignore[misc]
    """Train Gaussians on a COLMAP dataset."""

    init: Annotated[_Auto[Path], arg(metavar="SPLATS")] = None
    """Start from this splat file or run. With a --budget below its count, it shrinks while it trains."""
    background: Annotated[str, arg(metavar="COLOUR")] = "auto"
    """The plain colour behind an object: black, white, R,G,B or hex. `auto` looks for one, `none` not."""
    exposure: _Switch = "auto"
    """Learn a colour correction for each training photo. `auto` does if the photos disagree."""
    stereo: _Switch = "auto"
    """Add start points by matching the photos. `auto` does if the dataset has few points for the budget."""
    depth: Annotated[str, arg(metavar="auto|off|DIR")] = "auto"
    """Depth maps to start from and to train on. `auto` takes those that the dataset names or holds."""
    depth_kind: _Auto[Literal["metric", "relative"]] = None
    """`relative` fits a scale and a shift to each map, for a network's. Default: whichever fits."""
    focus: Annotated[_Auto[str], arg(metavar="auto|BOX")] = None
    """Spend the Gaussians on a box, X0,Y0,Z0,X1,Y1,Z1. `auto` takes what the cameras aim at."""
    save_every: _Auto[_Steps] = None
    """Training views between checkpoints. Default: one checkpoint every two minutes."""
    lpips: bool = False
    """Also score the result by LPIPS. Needs the `metrics` extra, and downloads VGG-16 once (553 MB)."""
    lpips_weights: Annotated[_Auto[Path], arg(metavar="PATH")] = None
    """VGG-16's weights or their folder, in place of that download. It implies --lpips."""
    opacity_head: FlagConversionOff[_Auto[bool]] = None
    """Learn one scale for all opacity logits. Default: on, except with the gsplat strategies."""
    views_per_step: _Auto[_Few] = None
    """Views whose gradients make one update. Default: one for each process."""

    downscale: Suppress[_Few | None] = None
    """For recipes: without `max_size`, use the dataset's images_N, or else divide the cameras' size by N."""
    tuning: Suppress[Mapping[str, Any]] = field(default_factory=dict)
    """Overrides for fields of `Tuning`, as in a recipe's [tuning] table."""
    explicit: Suppress[frozenset[str]] = frozenset()
    """Fields that count as given even where they equal their default, such as the flags that were typed."""

    def given(self) -> dict[str, Any]:
        """The fields that the user chose. They override a recipe, and must agree with a resumed run."""
        return {
            f.name: getattr(self, f.name)
            for f in fields(self)
            if f.name not in _NOT_FLAGS and (f.name in self.explicit or getattr(self, f.name) != f.default)
        }

    def completed(self) -> "TrainConfig":
        """This configuration with its recipe filled in and every value checked."""
        config = _checked(self)
        return config if config.recipe is None else _checked(_apply_recipe(config, config.recipe))


_NOT_FLAGS = {"tuning", "explicit"}
_NOT_IN_RECIPES = {"dataset", "out", "recipe", "resume", "overwrite", *_NOT_FLAGS}


def flag(name: str) -> str:
    """The command-line spelling of a field."""
    return "--" + name.replace("_", "-")


def _checked(config: TrainConfig) -> TrainConfig:
    config = replace(config)
    check_fields(config, flag, only=vars(config).keys() - _NOT_FLAGS)
    if config.background != "auto":
        parse_background(config.background)
    if config.focus is not None and config.focus != "auto":
        box_corners(config.focus, "--focus")
    if config.focus is not None and (config.importance or config.score not in (None, "peak")):
        other = "--importance" if config.importance else f"--score {config.score}"
        raise InputError(f"--focus and {other} each say where the Gaussians go. Give only one of them.")
    if config.resume and config.overwrite:
        raise InputError("--resume continues a run and --overwrite replaces it. Give only one of them.")
    return config


def _apply_recipe(config: TrainConfig, path: Path) -> TrainConfig:
    hints = {name: hint for name, hint in hints_of(TrainConfig).items() if name not in _NOT_IN_RECIPES}
    values, tuning = read_recipe(path, hints)
    overridden = {field_name(key) for key in config.tuning}
    tuning = {key: value for key, value in tuning.items() if field_name(key) not in overridden}
    config = replace(config, **(values | config.given()))
    return replace(
        config, recipe=None, tuning={**tuning, **config.tuning}, explicit=config.explicit | set(values)
    )

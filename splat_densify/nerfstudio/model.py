"""Splatfacto's model with our strategy. Rendering, the loss and the metrics stay nerfstudio's."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from nerfstudio.models.splatfacto import SplatfactoModel, SplatfactoModelConfig
from torch import Tensor

from splat_densify.choices import BudgetOptions, MasklessScoreName, ScoreOptions, pixel_map_of
from splat_densify.densify import ScoreStrategy
from splat_densify.densify.host import Optimizers
from splat_densify.errors import InputError
from splat_densify.method import Method
from splat_densify.values import hints_of

# The strategy's fields, by the names that splatfacto has for them.
_ROUNDS = {"warmup_length": "refine_start_iter", "stop_split_at": "refine_stop_iter"}
_ROUNDS |= {"refine_every": "refine_every"}
_LIMITS = {
    "use_absgrad": "absgrad",
    "cull_alpha_thresh": "prune_opa",
    "cull_scale_thresh": "prune_scale3d",
    "cull_screen_size": "prune_scale2d",
    "densify_size_thresh": "grow_scale3d",
    "split_screen_size": "grow_scale2d",
    "stop_screen_size_at": "refine_scale2d_stop_iter",
}
_OURS = ("budget", *hints_of(ScoreOptions), *hints_of(BudgetOptions))
_RESOLUTION_SHARE = 0.1  # of the run: splatfacto's 3,000 steps in 30,000


@dataclass
class ScoreModelConfig(BudgetOptions, ScoreOptions, SplatfactoModelConfig):
    """Splatfacto with score-scaled densification to a budget of Gaussians."""

    _target: type = field(default_factory=lambda: ScoreModel)
    budget: int = 1_000_000
    """The number of Gaussians to end on."""
    score: MasklessScoreName = ScoreOptions.score
    """What makes a Gaussian deserve to grow."""
    tuning: dict[str, float] = field(default_factory=dict)
    """Changes to the method's rates and other numbers, in pairs: means_rate 1e-4 average_last 0."""

    warmup_length: int | None = None
    """The step after which rounds of densification begin. None suits the run's length."""
    refine_every: int | None = None
    """Steps between rounds. None suits the run's length."""
    stop_split_at: int | None = None
    """The step before which rounds end. None suits the run's length."""
    sh_degree_interval: int | None = None
    """Steps between rises of the SH degree. None suits the run's length."""
    resolution_schedule: int | None = None
    """Steps between doublings of the resolution. None is a tenth of the run."""
    background_color: Literal["random", "black", "white"] = "black"
    """The colour behind the Gaussians in training. The method is tuned on black."""
    reset_alpha_every: int = 0
    """Rounds between opacity resets, after the first of which oversized Gaussians are pruned. 0 for none."""
    cull_alpha_thresh: float = ScoreStrategy.prune_opa
    """Gaussians below this opacity are pruned."""
    cull_scale_thresh: float = ScoreStrategy.prune_scale3d
    """After an opacity reset, Gaussians larger than this are pruned."""
    stop_screen_size_at: int = ScoreStrategy.refine_scale2d_stop_iter
    """Until this step, split_screen_size and cull_screen_size apply."""


class ScoreModel(SplatfactoModel):
    def populate_modules(self) -> None:
        self._given = given = self.config
        # Only training knows the run's length. Until `attach`, as in ns-eval, every SH degree is drawn.
        open_fields = (*_ROUNDS, "sh_degree_interval", "resolution_schedule")
        self.config: Any = replace(given, **dict.fromkeys(open_fields, 1))
        if getattr(given, "strategy", "default") != "default":  # a flag of nerfstudio after 1.1.5
            warnings.warn(
                f"--pipeline.model.strategy {given.strategy} is ignored, and so are its penalties, because "
                "splatfacto-score has a strategy of its own. To train with that one, use splatfacto.",
                stacklevel=2,
            )
            self.config.strategy = "default"
        super().populate_modules()
        self.strategy = ScoreStrategy(
            verbose=True,
            **{name: getattr(given, name) for name in _OURS},
            **{ours: getattr(given, theirs) for theirs, ours in _LIMITS.items()},
        )
        self.strategy_state = self.strategy.initialize_state()

    def attach(self, steps: int, optimizers: Optimizers, cameras: Tensor, start: bool) -> None:
        """Fit the method to a run of `steps`. `cameras` [C, 3, 4] look along -z, as in nerfstudio."""
        given, strategy = self._given, self.strategy
        for name in ("refine_every", "sh_degree_interval", "resolution_schedule"):
            if getattr(given, name) is not None and getattr(given, name) < 1:
                raise InputError(f"--pipeline.model.{name.replace('_', '-')} must be 1 or more, or None.")
        method = Method(steps, tuning=given.tuning)
        flipped = cameras * cameras.new_tensor([1, -1, -1, 1])
        method.attach(self.gauss_params, optimizers, strategy, flipped, start=start)
        for theirs, ours in _ROUNDS.items():
            if getattr(given, theirs) is not None:
                setattr(strategy, ours, getattr(given, theirs))
        if given.reset_alpha_every:
            strategy.reset_every = given.reset_alpha_every * strategy.refine_every
        strategy.check_sanity(self.gauss_params, optimizers)
        self.config.sh_degree_interval = given.sh_degree_interval or method.sh_degree_interval
        self.config.resolution_schedule = given.resolution_schedule or method.update_at(_RESOLUTION_SHARE)

    def get_loss_dict(self, outputs: Any, batch: Any, metrics_dict: Any = None) -> dict[str, Tensor]:
        wants_error = pixel_map_of(str(self.strategy.score)) == "error"
        if self.training and wants_error and self.step < self.strategy.refine_stop_iter:
            photo = self.composite_with_background(self.get_gt_img(batch["image"]), outputs["background"])
            error = (outputs["rgb"].detach() - photo).abs().mean(-1)
            if "mask" in batch:
                error = error * self._downscale_if_required(batch["mask"]).to(error)[..., 0]
            self.strategy.observe_map(self.strategy_state, self.info, error)
        return super().get_loss_dict(outputs, batch, metrics_dict)

    def get_extra_state(self) -> dict[str, Any]:
        return self.strategy.state_dict(self.strategy_state)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.strategy.load_state_dict(self.strategy_state, state)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """Splatfacto loads into new parameters, which no optimiser holds. This keeps the held ones."""
        held = dict(self.gauss_params)
        try:
            super().load_state_dict(*args, **kwargs)
        finally:  # after an error, nerfstudio tries again less strictly
            for name, param in held.items():
                param.data = self.gauss_params[name].data
                self.gauss_params[name] = param

"""The strategy: the hooks that a host trainer calls."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from splat_densify.densify.checks import warn_of_idle_fields, warn_of_lost_method
from splat_densify.densify.evidence import cover
from splat_densify.densify.evidence.blend import BlendWeights, default_blend
from splat_densify.densify.evidence.views import add_views, has_gradient, retain_gradients
from splat_densify.densify.fields import StrategyFields
from splat_densify.densify.headcount import above_budget, recount
from splat_densify.densify.host import (
    Info,
    Optimizers,
    Params,
    State,
    check_params,
    follow_params,
    per_gaussian,
    tell_step,
)
from splat_densify.densify.opacity import cap_opacities
from splat_densify.densify.policy import policy_of
from splat_densify.densify.ranks import Spread
from splat_densify.densify.round import describe, plan
from splat_densify.densify.rows.by_host import check_room, checked_mask, insertion, removal
from splat_densify.densify.rows.edit import Edit, apply
from splat_densify.densify.rows.freezing import guard, set_frozen
from splat_densify.densify.rows.thinning import START_SHARE, thin
from splat_densify.densify.saving import load_state, save_state
from splat_densify.densify.scores import check_fed, needs
from splat_densify.densify.state import SUMS, add_score_sums, pool_columns, restart_columns, start_columns
from splat_densify.densify.statistics import GUESSED, read_context, read_statistics
from splat_densify.densify.steps.backdrop import FEWEST, find_backdrop
from splat_densify.errors import InputError


@dataclass
class ScoreStrategy(StrategyFields):
    """Densification to a hard budget, with each Gaussian's gradient threshold scaled by a score.

    It goes wherever gsplat's `DefaultStrategy` goes, and `ScoreStrategy(budget=1_000_000)` is enough.
    """

    def initialize_state(
        self,
        scene_scale: float = 1.0,
        *,
        opacity_head: torch.nn.Module | None = None,
        blend_weights: BlendWeights | None = None,
    ) -> State:
        """The running state, to be passed to every hook.

        Args:
            scene_scale: The length that `grow_scale3d` and `prune_scale3d` are shares of.
            opacity_head: The `ScalarScale` in `opacity = sigmoid(head(logit))`, if the model has one.
            blend_weights: `(info, maps [C, H, W, D], N) -> [N, D]`, for `observe_map` to use in place of
                gsplat's CUDA kernel. On the CPU, pass `splat_densify.render.blend_weights`.
        """
        if not 0 <= scene_scale < math.inf:
            raise InputError(f"scene_scale must be finite and not negative, but is {scene_scale}.")
        return {
            **dict.fromkeys((*SUMS, "last_round")),
            "scene_scale": float(scene_scale) or 1.0,  # hosts compute 0 if all cameras are in one place
            "seed": torch.initial_seed() % 2**32,
            "non_finite": 0,
            "opacity_head": opacity_head,
            "blend_weights": blend_weights,
        }

    def check_sanity(self, params: Params, optimizers: Optimizers) -> None:
        """Refuse a model or settings that cannot work. Under torch.distributed, every rank must call it.

        On shards, it also turns `absgrad` off, before the host reads that field for its first rendering.
        """
        self._check(params, optimizers)
        if Spread.find(self.ranks, params["means"]).sharded:
            self._give_up_absgrad()

    def step_pre_backward(
        self, params: Params, optimizers: Optimizers, state: State, step: int, info: Info
    ) -> None:
        """Call between `rasterization` and `loss.backward()`."""
        count = params["means"].shape[0] if "means" in params else -1
        if state.get("rows") != count:
            self._check(params, optimizers)  # not every host calls check_sanity
            if "rows" not in state:
                warn_of_idle_fields(self)
                warn_of_lost_method(optimizers)
            state["rows"] = count
        state.pop("edited", None)
        follow_params(optimizers)
        guard(params, optimizers, state)
        # After the rounds a host may stop training the Gaussians, as gsplat's ppisp does.
        if step < self._schedule.stop or has_gradient(info, self.key_for_gradient):
            retain_gradients(info, self.key_for_gradient)
        if step % cover.EVERY == 0 and self._judges_backdrop(state, step) and "means2d" in info:
            self._start_columns(params, state)
            cover.add_cover(state, info)

    def step_post_backward(
        self,
        params: Params,
        optimizers: Optimizers,
        state: State,
        step: int,
        info: Info,
        packed: bool = False,
        scene: Any = None,
    ) -> None:
        """Call after `loss.backward()`, best after the optimisers too. `info` itself tells `packed`."""
        running = step < self._schedule.stop
        if not running:
            tell_step(optimizers, step)
            self._keep_count(params, state, step)
        if running or above_budget(state, step, self.budget):
            if running or has_gradient(info, self.key_for_gradient):
                self.accumulate(params, state, info)
            self.refine(params, optimizers, state, step, scene)

    def observe_map(self, state: State, info: Info, pixel_map: Tensor) -> None:
        """Give the score this rendering's error map or importance mask, before `step_post_backward`.

        `pixel_map` is [C, H, W], or [H, W] for one camera: float, bool, or uint8 with 255 for 1.
        """
        shape = (info["n_cameras"], info["height"], info["width"])
        if tuple(pixel_map.shape) != shape and (1, *pixel_map.shape) != shape:
            raise InputError(f"pixel_map has shape {tuple(pixel_map.shape)}, but [C, H, W] is {shape}.")
        if "rows" not in state:
            raise InputError("step_pre_backward() was not called. Call it before observe_map().")
        if "edited" in state:
            return
        values = pixel_map.detach().reshape(shape).to(info["radii"].device, non_blocking=pixel_map.is_cpu)
        maps = self._score.channels(values / 255 if values.dtype == torch.uint8 else values.float())
        blend = state.get("blend_weights") or default_blend(info)
        add_score_sums(state, blend(info, maps, state["rows"]))

    def accumulate(self, params: Params, state: State, info: Info) -> None:
        """The first half of `step_post_backward`. With several backward passes a step, call it after each."""
        score = self._score
        self._start_columns(params, state)
        if "edited" in state:  # this rendering shows other rows
            return
        shrinking = state.get("total", len(params["means"])) > (self.budget or math.inf)
        sensitivity = self.recycle > 0 or needs(score, "sensitivity") or shrinking
        add_views(state, info, self.key_for_gradient, self.absgrad, sensitivity)
        observed = score.observe(params, info)
        if observed is not None:
            if not per_gaussian(observed, len(params["means"])):
                raise InputError(
                    f"{type(score).__name__}.observe() returned shape {tuple(observed.shape)}, not one "
                    f"row for each of {len(params['means'])} Gaussians. self.per_gaussian(values, params, "
                    "info) gives that shape to the values of a rendering, packed or not."
                )
            add_score_sums(state, observed)

    def refine(
        self, params: Params, optimizers: Optimizers, state: State, step: int, scene: Any = None
    ) -> None:
        """The second half of `step_post_backward`: the round and the opacity reset that are due, if any."""
        schedule = self._schedule
        tell_step(optimizers, step)
        if step < schedule.stop and "edited" not in state:
            check_fed(self._score, state, params["means"].is_cuda)
        self._fit_start(params, optimizers, state, step, scene)
        self._keep_count(params, state, step)
        late = above_budget(state, step, self.budget) and (
            self._is_closing(step) or schedule.is_late_round(step, state["above_since"])
        )
        if schedule.is_round(step) or late:
            self._round(params, optimizers, state, step, scene)
        if schedule.is_reset(step) and 0 < self.prune_opa < 0.5:
            with torch.no_grad():
                cap_opacities(params, optimizers, state, 2 * self.prune_opa)

    def insert(
        self,
        params: Params,
        optimizers: Optimizers,
        state: State,
        rows: Mapping[str, Tensor],
        scene: Any = None,
    ) -> None:
        """Append Gaussians. If they take the model above its budget, the next rounds shrink it.

        Args:
            rows: For every name in `params`, the new rows [M, ...], as `params` stores them.
            scene: gsplat 1.6's scene, if one holds `params`. It is told that the first row was duplicated.
        """
        check_params(params, optimizers)
        self._edit(insertion(params, rows), params, optimizers, state, scene)

    def remove(
        self, params: Params, optimizers: Optimizers, state: State, mask: Tensor, scene: Any = None
    ) -> None:
        """Remove the Gaussians that `mask` [N] marks, frozen or not. The others keep their order."""
        check_params(params, optimizers)
        self._edit(removal(params, mask, self._spread(params, state)), params, optimizers, state, scene)

    def freeze(self, params: Params, optimizers: Optimizers, state: State, mask: Tensor | None) -> None:
        """Hold the Gaussians that `mask` [N] marks as they are, and thaw all others. None thaws them all.

        Frozen Gaussians count towards the budget. No round, optimiser, opacity head or average changes them.
        """
        check_params(params, optimizers)
        mask = None if mask is None else checked_mask("freeze", params, mask)
        check_room(params, {"frozen": mask}, self.budget, self._spread(params, state))
        set_frozen(params, optimizers, state, mask)

    def sync_ranks(self, params: Params, state: State) -> None:
        """Pool the replicas' statistics, so that one rank's `state_dict` serves all. Every rank must call it.

        A round does this by itself. In one process and on shards it changes nothing.
        """
        self._start_columns(params, state)
        pool_columns(state, self._spread(params, state))

    def state_dict(self, state: State) -> dict[str, Any]:
        """A copy of what resuming needs, for `torch.load(weights_only=True)`. It leaves out the head."""
        return save_state(state)

    def load_state_dict(self, state: State, saved: dict[str, Any]) -> None:
        """Restore `saved` into a state from `initialize_state`. It may be older, and on any device."""
        load_state(state, saved)

    def _judges_backdrop(self, state: State, step: int) -> bool:
        has_one = "start_count" in state and not self.trained and self.backdrop * (self.budget or 0) >= FEWEST
        return self.solid and has_one and step < self._schedule.stop

    def _edit(self, edit: Edit, params: Params, optimizers: Optimizers, state: State, scene: Any) -> None:
        spread, means = self._spread(params, state), params["means"]
        follow_params(optimizers)
        guard(params, optimizers, state)
        apply(edit, params, optimizers, state, scene)
        if params["means"] is not means:
            state["edited"] = True
        if "total" in state:
            recount(params, state, spread)

    def _keep_count(self, params: Params, state: State, step: int) -> None:
        """A host may change the rows at any time. Shards must meet to count, so they do it less often."""
        if self.budget is not None:
            spread = self._spread(params, state)
            due = "total" not in state or self._schedule.is_beat(step) or self._is_closing(step)
            if due or not spread.sharded:
                recount(params, state, spread)

    def _fit_start(self, params: Params, optimizers: Optimizers, state: State, step: int, scene: Any) -> None:
        """Once: count the start, and thin a cloud above the budget. No earlier hook is given `scene`."""
        if self.budget is None or "total" in state:
            return
        self._check(params, optimizers)
        spread = self._spread(params, state)
        untouched = "start_count" not in state and self._schedule.before_first_round(step)
        untouched = untouched and state.get("frozen") is None
        if recount(params, state, spread) > self.budget and untouched and not self.trained:
            thin(params, optimizers, state, spread, max(round(START_SHARE * self.budget), 1), scene)
            recount(params, state, spread)

    @torch.no_grad()
    def _round(self, params: Params, optimizers: Optimizers, state: State, step: int, scene: Any) -> None:
        self._check(params, optimizers)
        self.sync_ranks(params, state)
        policy, spread = policy_of(self, step), self._spread(params, state)
        check_room(params, state, self.budget, spread)
        if self.spatial_order and scene is not None:
            raise InputError(
                "gsplat's scene cannot be told of a new order of its rows. Turn spatial_order off."
            )
        stats = read_statistics(params, state, step, spread, self.refine_scale2d_stop_iter)
        if "start_count" not in state:
            found = find_backdrop(policy, stats, params["means"], state["scene_scale"])
            state["backdrop"].copy_(found * GUESSED)
        context = read_context(state, stats, self.budget)
        edit, record = plan(policy, stats, context, params)

        restart_columns(state, stats.views, spread)
        del stats  # frees their memory before the tensors are rebuilt
        apply(edit, params, optimizers, state, scene)
        recount(params, state, spread)
        state.update(
            last_round=record,
            start_count=context.start_count,
            highest_opacity=context.highest_opacity,
            non_finite=state.get("non_finite", 0) + record["non_finite"],
        )
        if params["means"].is_cuda:
            del edit
            torch.cuda.empty_cache()  # the cached blocks have the old sizes
        if self.verbose:
            print(describe(record))

    def _start_columns(self, params: Params, state: State) -> None:
        footprint = self._fade > 0 or self.refine_scale2d_stop_iter > 0 or needs(self._score, "footprint")
        start_columns(state, params["means"], footprint)

    def _spread(self, params: Params, state: State) -> Spread:
        if "ranks" not in state:
            state["ranks"] = Spread.find(self.ranks, params["means"])
        return state["ranks"]

    def _check(self, params: Params, optimizers: Optimizers) -> None:
        self._check_fields()
        self._schedule.check(has_budget=self.budget is not None)
        check_params(params, optimizers)

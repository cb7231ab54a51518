"""`Method`: the blueprint of a run, and the one call that gives it to a host."""

from typing import Any

from splat_densify.densify.host import Optimizers, Params
from splat_densify.method.attach.attaching import attach
from splat_densify.method.blueprint import Blueprint


class Method(Blueprint):
    """Our optimiser, rates, schedule, rounds, opacity head and averaging, for a run of a given length.

    Args:
        updates: The optimiser updates in the run: a host's `max_steps`.
        views_per_step: The views in one update, on all ranks together.
        tuning: Changes to the numbers for this length, by their names in `MethodTuning`; or all the numbers.
        optimizer: "rmsprop" or "adam".
        schedule: "resetting", "triangular" or "exponential".
    """

    _attached: Blueprint | None = None

    def attach(
        self,
        params: Params,
        optimizers: Optimizers,
        strategy: Any,
        cameras: Any,
        *,
        start: bool = True,
        scene: Any = None,
    ) -> None:
        """Give a host the whole method, by changing `params`, `optimizers` and `strategy` in place.

        Call it right after building them. The host's loop stays as it is, and `params["opacities"]` always
        holds plain logits, with the head folded in.

        Args:
            params: The Gaussians, under gsplat's names.
            optimizers: Those of the Gaussians are replaced by ones that set their own rates, learn the head
                and average the end of the run. Their `state_dict` holds all of that.
            strategy: A `ScoreStrategy`, whose schedule is replaced. With any other, nothing is changed.
            cameras: The camera-to-world matrices, [C, 4, 4] or [C, 3, 4], looking along +z as in gsplat.
            start: Whether `params` is a start cloud, each Gaussian as wide as the distance to its
                neighbours. It is then thinned, and gets our scales and opacity. False for a trained model.
            scene: gsplat 1.6's scene, if one holds `params` already. It is told of the thinning.
        """
        self._attached = attach(self, params, optimizers, strategy, cameras, start, scene)

    @property
    def sh_degree_interval(self) -> int:
        """The updates after which the trained SH degree rises by one. Read it after `attach`."""
        return max(self.update_at((self._attached or self).tuning.sh_degree_every), 1)

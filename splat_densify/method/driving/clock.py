"""Keeping the run's time when a host skips updates, as a GradScaler does after an overflow."""

import warnings
from typing import NamedTuple

from splat_densify.method.driving.driver import Driver


class _Moment(NamedTuple):
    steps: int  # of the host, as the strategy has counted them
    updates: int


class Clock:
    """Counts the host's steps, which the strategy reports to the optimisers' `follow_step`.

    A host may take several steps for one update, so the clock learns that stride. Optimisers that have
    fallen behind it then catch up, and the schedule and the average still end with the run.
    """

    def __init__(self, drivers: list[Driver], updates: int) -> None:
        self._drivers, self._updates = drivers, updates
        self._reset()
        for driver in drivers:
            driver.optimizer.follow_step = self.follow_step  # type: ignore[attr-defined]
            driver.optimizer.register_load_state_dict_post_hook(self._reset)

    def _reset(self, *_: object) -> None:
        self._step: int | None = None
        self._steps = 0
        self._stride: int | None = None
        self._last_update_at: int | None = None
        self._best: list[_Moment] = []  # the first moment, and the latest that was on time
        self._done = 0

    def follow_step(self, step: int) -> None:
        """After the backward pass of the host's `step`. Further calls with that number do nothing."""
        if step == self._step:
            return
        self._step, self._steps = step, self._steps + 1
        now = _Moment(self._steps, max(driver.done for driver in self._drivers))
        if not self._best:
            self._best = [now, now]
        elif now.updates > self._done:
            if self._last_update_at is not None:
                gap = now.steps - self._last_update_at
                self._stride = min(gap, self._stride or gap)
            self._last_update_at = now.steps
        due = now.updates
        if self._stride is not None:
            due = max(due, *(then.updates + (now.steps - then.steps) // self._stride for then in self._best))
            if due == now.updates > self._done:
                self._best[1] = now
        for driver in self._drivers:
            driver.catch_up(due)
        if self._done < self._updates - 1 <= due and all(driver.missed_average for driver in self._drivers):
            warnings.warn(
                "The Gaussians were frozen before the end of the run, so they were not averaged. Give Method "
                "the number of updates until they freeze.",
                stacklevel=2,
            )
        self._done = due

"""Keeping the run's time when a host skips updates, as a GradScaler does after an overflow."""

from typing import NamedTuple


class _Moment(NamedTuple):
    steps: int  # of the host, as the strategy has counted them
    updates: int


class Clock:
    """Counts the host's steps, which the strategy reports, and says how many updates are due by them.

    A host may take several steps for one update, so the clock learns that stride. An engine that has fallen
    behind it then catches up, and the schedule and the average still end with the run.
    """

    def __init__(self) -> None:
        self._step: int | None = None
        self._steps = 0
        self._stride: int | None = None
        self._last_update_at: int | None = None
        self._best: list[_Moment] = []  # the first moment, and the latest that was on time
        self._due = 0

    def due(self, step: int, done: int) -> int:
        """After the backward pass of the host's `step`, with `done` updates made. A repeat does not count."""
        if step == self._step:
            return done
        self._step, self._steps = step, self._steps + 1
        now = _Moment(self._steps, done)
        if not self._best:
            self._best = [now, now]
        elif done > self._due:
            if self._last_update_at is not None:
                gap = now.steps - self._last_update_at
                self._stride = min(gap, self._stride or gap)
            self._last_update_at = now.steps
        due = done
        if self._stride is not None:
            due = max(due, *(then.updates + (now.steps - then.steps) // self._stride for then in self._best))
            if due == done > self._due:
                self._best[1] = now
        self._due = due
        return due

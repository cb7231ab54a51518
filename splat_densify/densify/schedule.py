"""When rounds and opacity resets happen, and how many Gaussians a round aims at."""

import math
from typing import NamedTuple

from splat_densify.errors import InputError

RAMP_SHARE = 0.8  # of the time up to the last round. The count then stays, so that the newest rows can settle


class Schedule(NamedTuple):
    """gsplat's step fields. Hosts rescale them after construction, so this is built anew at each use."""

    start: int
    stop: int
    every: int
    reset_every: int  # 0: never
    pause: int

    def is_round(self, step: int) -> bool:
        return self.start < step < self.stop and step % self._period == 0 and not self._paused(step)

    def is_reset(self, step: int) -> bool:
        return self.reset_every > 0 and 0 < step < self.stop and step % self.reset_every == 0

    def has_reset(self, step: int) -> bool:
        """Whether an opacity reset came before this step."""
        return 0 < self.reset_every < step

    def is_last_round(self, step: int) -> bool:
        return step == self.last_round()

    def is_first_round(self, step: int) -> bool:
        return not any(map(self.is_round, range(int(step) - self._period, int(self.start), -self._period)))

    def last_round(self) -> int:
        latest = (self.stop - 1) // self._period * self._period
        # The pattern of pauses repeats after `reset_every` rounds at most.
        for step in range(int(latest), int(self.start), -self._period)[: max(int(self.reset_every), 1)]:
            if not self._paused(step):
                return step
        raise InputError(
            f"The schedule has no refinement in it: no multiple of refine_every={self.every} lies between "
            f"refine_start_iter={self.start} and refine_stop_iter={self.stop}"
            + (f" outside pause_refine_after_reset={self.pause}" if self.pause else "")
            + ". Widen that span or lower refine_every."
        )

    def target(self, step: int, start_count: int, budget: int) -> int:
        """n0 + (budget - n0) * sqrt(progress): most rows are born early, and have long to be optimised."""
        progress = (step - self.start) / (RAMP_SHARE * (self.last_round() - self.start))
        return min(budget, start_count + math.ceil((budget - start_count) * math.sqrt(progress)))

    def least_count(self, step: int, count: int, budget: int) -> int:
        """The count that this round must reach if all remaining rounds are to grow by the same factor."""
        rounds_after = (self.last_round() - step) // self._period
        return (
            budget if rounds_after == 0 else math.floor(count * (budget / count) ** (1 / (rounds_after + 1)))
        )

    @property
    def _period(self) -> int:
        return max(int(self.every), 1)  # a host's rescaling can round it down to zero

    def _paused(self, step: int) -> bool:
        # nerfstudio pauses for about one step a photo, which from 2,800 photos on leaves no round.
        return self.reset_every > 0 and step % self.reset_every < min(self.pause, self.reset_every // 2)

"""When rounds and opacity resets happen, and how many Gaussians a round aims at."""

import math
from typing import NamedTuple

from splat_densify.errors import InputError

RAMP_SHARE = 0.8  # of the time up to the last round. The count then stays, so that the newest rows can settle
FEWEST_STEPS_A_ROUND = 10  # where a schedule is shortened
# A run of unknown length reaches its budget in RUSH_STEPS after RUSH_START. Any sooner, and it splits and
# recycles Gaussians that have not yet found their place, which can cost a long run over 1 dB.
RUSH_START, RUSH_STEPS = 100, 700


class Schedule(NamedTuple):
    """gsplat's step fields. Hosts rescale them after construction, so this is built anew at each use."""

    start: float
    stop: float  # infinite: for ever
    every: float
    reset_every: float  # 0: never
    pause: int
    rush: int = 0  # the round that reaches the budget, if the run may end at any time
    rush_every: int = 0  # in place of `every` until then, and a divisor of it

    def rushed(self, usual: "Schedule") -> "Schedule":
        """For a run that may end at any time: early rounds reach the budget, and the others recycle.

        Where `start` or `every` is not the `usual` one, somebody has chosen it, and it holds throughout.
        """
        start = RUSH_START if self.start == usual.start else self.start
        every = FEWEST_STEPS_A_ROUND if self.every == usual.every else self._period
        rush = (max(start, 0) // self._period + max(RUSH_STEPS // self._period, 1)) * self._period
        return self._replace(start=start, rush=min(int(rush), self.last_round()), rush_every=every)

    def within(self, steps: int) -> "Schedule":
        """If the run ends before `stop`: the same schedule in less time, to stop halfway through the run."""
        if self.stop <= steps:
            return self
        stop = max(steps // 2, min(steps, 2))
        factor = stop / (self.stop if self.stop < math.inf else max(stop, 2 * self.start))
        start = min(int(self.start * factor), stop - 2)
        every = max(int(self.every * factor), min(self.every, FEWEST_STEPS_A_ROUND))
        every = max(min(every, (stop - start) // 2), 1)
        return Schedule(start, stop, every, math.ceil(self.reset_every * factor), int(self.pause * factor))

    def check(self, has_budget: bool) -> None:
        """Refuse a schedule without a round, or without the last round in which a budget is reached."""
        if self.stop < math.inf:
            self.last_round()
        elif has_budget:
            raise InputError(
                "refine_stop_iter is infinite, but the growth towards a budget is paced to end in the last "
                "round. Set refine_stop_iter to a step within the run, such as its middle, or budget to None."
            )
        else:
            self._last_round_before(self.start + 1 + self._period * (self._cycle + 1))

    def is_round(self, step: int) -> bool:
        return self.start < step < self.stop and self.is_beat(step) and not self._paused(step)

    def is_beat(self, step: int) -> bool:
        return step % self._period_at(step) == 0

    def is_rushing(self, step: int) -> bool:
        return self.rush > 0 and step <= self.rush

    def is_late_round(self, step: int, since: int) -> bool:
        """Whether, after `stop`, a model that has been above its budget `since` that step shrinks now."""
        return step >= self.stop and (step - since + 1) % self._period == 0

    def is_reset(self, step: int) -> bool:
        return self.reset_every > 0 and 0 < step < self.stop and step % self.reset_every == 0

    def has_reset(self, step: int) -> bool:
        """Whether an opacity reset came before this step."""
        return 0 < self.reset_every < step

    def is_last_round(self, step: int) -> bool:
        return self.stop < math.inf and step == self.last_round()

    def before_first_round(self, step: int) -> bool:
        """Whether no round lies before this step, which itself may be one."""
        period = self._period_at(0)
        latest = (math.ceil(step) - 1) // period * period
        return not any(map(self.is_round, range(latest, math.floor(self.start), -period)))

    def last_round(self) -> int:
        return self._last_round_before(self.stop)

    def target(self, step: int, start_count: int, budget: int) -> int:
        """n0 + (budget - n0) * sqrt(progress): most rows are born early, and have long to be optimised."""
        span = self.rush - self.start if self.rush else RAMP_SHARE * (self.last_round() - self.start)
        progress = (step - self.start) / span
        return min(budget, start_count + math.ceil((budget - start_count) * math.sqrt(min(progress, 1))))

    def even_count(self, step: int, count: int, budget: int) -> int:
        """The count that this round must reach if all remaining rounds are to change it by one factor."""
        end = self.rush if self.is_rushing(step) else self.last_round()
        rounds_after = max(end - step, 0) // self._period_at(step)
        return (
            budget if rounds_after == 0 else math.floor(count * (budget / count) ** (1 / (rounds_after + 1)))
        )

    def _period_at(self, step: int) -> int:
        return self.rush_every if self.is_rushing(step) else self._period

    @property
    def _period(self) -> int:
        return max(int(self.every), 1)  # a host's rescaling can round it down to zero

    @property
    def _cycle(self) -> int:
        """The pattern of pauses repeats after this many rounds at most."""
        return max(int(self.reset_every), 1)

    def _paused(self, step: int) -> bool:
        # nerfstudio pauses for about one step a photo, which from 2,800 photos on leaves no round.
        return self.reset_every > 0 and step % self.reset_every < min(self.pause, self.reset_every // 2)

    def _last_round_before(self, stop: float) -> int:
        latest = (math.ceil(stop) - 1) // self._period * self._period
        for step in range(latest, math.floor(self.start), -self._period)[: self._cycle]:
            if not self._paused(step):
                return step
        raise InputError(
            f"The schedule has no refinement in it: no multiple of refine_every={self.every} lies between "
            f"refine_start_iter={self.start} and refine_stop_iter={self.stop}"
            + (f" outside pause_refine_after_reset={self.pause}" if self.pause else "")
            + ". Widen that span or lower refine_every."
        )

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splat_densify.densify.schedule import Schedule
from splat_densify.errors import InputError


@given(st.tuples(*(st.integers(0, most) for most in (30, 90, 12, 25, 30))).map(lambda n: Schedule(*n)))
def test_last_round_is_the_last_step_with_a_round(schedule):
    rounds = [step for step in range(100) if schedule.is_round(step)]
    if rounds:
        assert schedule.last_round() == rounds[-1]
        assert schedule.target(rounds[-1], 7, 1000) == schedule.even_count(rounds[-1], 7, 1000) == 1000
    else:
        with pytest.raises(InputError, match="no refinement"):
            schedule.last_round()


@given(st.just(500) | st.integers(-5, 3000), st.just(100) | st.integers(0, 1000))
def test_a_rushed_schedule_reaches_the_budget_in_one_of_its_rounds(start, every):
    schedule = Schedule(start, 15_000, every, 0, 0).rushed(Schedule(500, 15_000, 100, 0, 0))
    assert schedule.is_round(schedule.rush)
    assert schedule.rush <= max(schedule.start, 0) + max(every, 700)
    assert schedule.target(schedule.rush, 7, 1000) == schedule.even_count(schedule.rush, 7, 1000) == 1000
    first = next(filter(schedule.is_round, range(-10, 5000)))
    assert schedule.before_first_round(first) and not schedule.before_first_round(first + 1)


def test_an_endless_schedule_is_not_enumerated():
    assert Schedule(500, 10**15, 100, 0, 0).last_round() == 10**15 - 100


def test_target_rises_as_a_square_root_and_then_stays():
    schedule = Schedule(start=0, stop=1001, every=10, reset_every=0, pause=0)
    targets = [schedule.target(step, 100, 900) for step in (50, 200, 800, 1000)]
    assert targets == [300, 500, 900, 900]


def test_a_pause_is_kept_but_never_takes_more_than_half_of_the_time():
    def first_round_after_reset(pause):
        return next(
            step for step in range(3000, 6000) if Schedule(500, 15_000, 100, 3000, pause).is_round(step)
        )

    assert [first_round_after_reset(pause) for pause in (0, 285, 5100)] == [3000, 3300, 4500]


@pytest.mark.parametrize(("stop", "last"), [(1e4, 9900), (100.5, 100)])
def test_a_stop_that_is_a_float_has_its_last_round(stop, last):
    assert Schedule(0, stop, 100, 0, 0).last_round() == last

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from splat_densify.kernels.jit import inline, kernel, tasks
from splat_densify.kernels.memory import load_rows, load_some, store_rows, store_some, transpose
from splat_densify.kernels.simd import LANES, exp2, gathered, log2, window
from splat_densify.kernels.tally import new_tally, tally, totals
from splat_densify.kernels.threads import parallel, reserve_cores


@inline
def both(x):
    return exp2(x), log2(exp2(x))


@kernel
def there_and_back(counter, values, powers, logs):
    for task in tasks(counter, -(-len(values) // LANES)):
        at = task * LANES
        power, log = both(load_some(values, at, len(values) - at))
        store_some(powers, at, len(values) - at, power)
        store_some(logs, at, len(values) - at, log)


def test_exp2_and_log2_on_threads_and_to_the_last_element():
    values = np.linspace(-100, 100, 100_003, dtype=np.float32)
    powers, logs = np.full((2, len(values) + 1), 7, np.float32)
    with reserve_cores(3):
        parallel(there_and_back, 3, values, powers, logs)
    np.testing.assert_allclose(powers[:-1], np.exp2(values.astype(np.float64)), rtol=3e-7)
    np.testing.assert_allclose(logs[:-1], values, rtol=2e-7, atol=5e-7)
    assert powers[-1] == logs[-1] == 7


@kernel
def slide(values, moved):
    store_some(moved, 0, LANES, window(load_some(values, 0, LANES), load_some(values, LANES, LANES), 3))


def test_a_window_reaches_from_one_vector_into_the_next():
    values, moved = np.arange(2 * LANES, dtype=np.float32), np.zeros(LANES, np.float32)
    slide(values, moved)
    np.testing.assert_array_equal(moved, values[3 : 3 + LANES])


def test_helpers_that_stay_awake_or_fall_asleep_lose_no_task_and_serve_two_callers():
    values = np.linspace(-9, 9, 40_001, dtype=np.float32)

    def many(pause):
        for turn in range(150):
            powers, logs = np.zeros((2, len(values)), np.float32)
            parallel(there_and_back, 3, values, powers, logs)
            assert powers.all()
            time.sleep(pause * (turn % 50 == 0))

    with reserve_cores(3), ThreadPoolExecutor(2) as callers:
        list(callers.map(many, (0, 0.02)))


@kernel
def sum_up(rows, sums):
    a, b = load_some(rows, 0, LANES), load_some(rows, LANES, LANES)
    mixed = a, tally(tally(new_tally(), a, b), b, 2), b, a * a, new_tally(), -a, b * b, a + b, a - b
    store_some(sums, 0, LANES, totals(mixed) * gathered((np.float32(3), np.float32(5)), 2.0))


def test_totals_of_lanes_and_tallies_keep_their_order():
    a, b = rows = np.arange(2 * LANES, dtype=np.float32).reshape(2, LANES)
    sums = np.ones(LANES, np.float32)
    sum_up(rows, sums)
    terms = 3 * a, 5 * (a * b + 2 * b), *(2 * x for x in (b, a * a, 0 * a, -a, b * b, a + b, a - b))
    assert sums.tolist() == [x.sum() for x in terms] + [0] * 7


@kernel
def turn(square, rows, count, columns, swapped):
    transpose(square, 0)
    a, b, c, d = load_rows(rows, 0, count, 4)
    store_some(columns, 0, LANES, b)
    store_rows(swapped, 0, count, (c, a, d, b))


def test_rows_become_columns_and_rows_again():
    numbers = np.arange(LANES * LANES, dtype=np.float32).reshape(LANES, LANES)
    square, rows = numbers.copy(), numbers[:, :4].copy()
    column, swapped = np.ones(LANES, np.float32), np.zeros_like(rows)
    turn(square, rows, 13, column, swapped)
    np.testing.assert_array_equal(square, numbers.T)
    rows[13:] = 0
    np.testing.assert_array_equal(column, rows[:, 1])
    np.testing.assert_array_equal(swapped, rows[:, [2, 0, 3, 1]])

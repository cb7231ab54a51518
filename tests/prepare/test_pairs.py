import numpy as np
import pytest

from splat_densify.data.prepare import pairs
from splat_densify.data.prepare.failures import check_movement, turning_error
from splat_densify.data.prepare.stills import Still
from splat_densify.errors import InputError

COUNT = 120
ORDER = np.random.default_rng(0).permutation(COUNT)  # where each photo is along a street
NEIGHBOURS = {tuple(sorted(pair)) for pair in zip(ORDER.argsort()[:-1], ORDER.argsort()[1:], strict=True)}
STILLS = [Still(f"{i}.jpg", 0) for i in range(COUNT)]


@pytest.fixture(scope="module")
def vectors():
    street = np.random.default_rng(1).integers(0, 256, (20 * COUNT + 60, 32), np.uint8)
    return pairs.signatures(COUNT, lambda i: street[20 * ORDER[i] :][:60])


def test_shuffled_neighbours_are_found_by_their_looks(vectors):
    chosen = pairs.likely_pairs(STILLS, vectors)
    assert chosen >= NEIGHBOURS | {(0, 1), (50, 55)}
    assert len(chosen) < len(pairs.all_pairs(COUNT)) / 3


def test_a_large_capture_is_searched_by_clusters(vectors, monkeypatch):
    monkeypatch.setattr(pairs, "_CANDIDATES", 60)
    compared = sum(len(members) * len(rows) for members, rows in pairs._shelves(vectors, np.arange(COUNT)))
    assert compared < 0.6 * COUNT**2 and pairs.likely_pairs(STILLS, vectors) >= NEIGHBOURS


def test_neighbours_that_all_look_alike_are_found_by_gps():
    blank = pairs.signatures(COUNT, lambda i: np.zeros((0, 32), np.uint8))
    placed = [Still(still.name, 0, (60, 179.999 + 2e-5 * ORDER[i])) for i, still in enumerate(STILLS)]
    assert pairs.likely_pairs(placed, blank) >= NEIGHBOURS
    assert not pairs.likely_pairs(STILLS, blank) >= NEIGHBOURS


def test_a_second_try_bridges_groups(vectors):
    gap = tuple(sorted(ORDER.argsort()[[9, 10]]))
    assert pairs.bridging_pairs(vectors, NEIGHBOURS, NEIGHBOURS) == set()
    more = pairs.bridging_pairs(vectors, NEIGHBOURS - {gap}, NEIGHBOURS - {gap})
    assert gap in more and all((ORDER[i] < 10) != (ORDER[j] < 10) for i, j in more)
    assert gap not in pairs.bridging_pairs(vectors, NEIGHBOURS - {gap}, NEIGHBOURS)


def parallax_of(shift, degrees, focal=0.8, relief=1.0):
    random = np.random.default_rng(0)
    first = random.uniform(-0.4, 0.4, (200, 2))
    depths = 3 + relief * random.uniform(-1, 1, (200, 1))
    c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    moved = (np.column_stack([first / focal, np.ones(200)]) * depths - shift) @ [
        [c, 0, s],
        [0, 1, 0],
        [-s, 0, c],
    ]
    second = focal * moved[:, :2] / moved[:, 2:] + random.normal(0, 0.0003, (200, 2))
    second[:10] += 0.2
    return turning_error(first, second)


@pytest.mark.parametrize(("degrees", "focal"), [(0, 0.8), (20, 0.5), (20, 0.8), (5, 3)])
def test_turning_is_recognised_at_any_focal_length(degrees, focal):
    with pytest.raises(InputError, match="only turned"):
        check_movement(parallax_of([0, 0, 0], degrees, focal), [])


@pytest.mark.parametrize(
    ("shift", "degrees", "relief"),
    [([1, 0, 0], -18, 1), ([0, 0, 0.5], 0, 1), ([1, 0, 0], 0, 0)],
    ids=["orbit", "forwards", "drone over flat ground"],
)
def test_moving_is_not_taken_for_turning(shift, degrees, relief):
    notes = []
    check_movement(parallax_of(shift, degrees, relief=relief), notes)
    assert notes == []

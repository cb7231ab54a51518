import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splat_densify.train.order import ViewOrder


def ring(count):
    """World-to-camera matrices around a subject, under the odd indices."""
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("y", np.arange(count)[:, None] * 2 * np.pi / count).as_matrix()
    poses[:, 2, 3] = 4
    return dict(zip(range(1, 2 * count, 2), poses, strict=True))


@pytest.mark.parametrize("count", [1, 2, 15, 600])
@pytest.mark.parametrize("same", [False, True], ids=["on a ring", "in one place"])
def test_each_pass_shows_each_camera_once_and_needs_no_earlier_pass(count, same):
    poses = dict.fromkeys(ring(count), np.eye(4)) if same else ring(count)
    order = ViewOrder(poses, 3, spread=True)
    passes = [[order[count * number + i] for i in range(count)] for number in range(3)]
    assert all(sorted(each) == list(poses) for each in passes)
    assert count < 3 or len(set(map(tuple, passes))) == 3
    assert ViewOrder(poses, 3, spread=True)[3 * count - 1] == passes[2][-1]


def test_a_few_views_in_a_row_surround_the_subject():
    def lopsidedness(spread):
        order = ViewOrder(ring(120), 0, spread)
        directions = np.exp(2j * np.pi * np.array([order[step] // 2 for step in range(360)]) / 120)
        return np.abs(directions.reshape(-1, 12).mean(1)).mean()

    assert lopsidedness(True) < 0.4 * lopsidedness(False)


def test_without_spread_it_is_the_shuffle_that_stored_runs_began_with():
    order = ViewOrder(ring(7), 3, spread=False)
    assert [order[14 + i] // 2 for i in range(7)] == np.random.RandomState([3, 2]).permutation(7).tolist()

"""`stereo_seeds` on a ray-traced wall with a box in front of it, whose depths are known."""

import numpy as np
import pytest
import torch

from splat_densify.errors import InputError
from splat_densify.method import stereo_seeds
from tests.train.hard_scenes import marble

WALL, BOX = 4.0, 2.5


def capture(width=96, offset=0.0):
    height, focal = width * 3 // 4, float(width)
    K = np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
    u, v = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    rays = np.stack([u, v, np.ones_like(u)], -1).reshape(-1, 3) @ np.linalg.inv(K).T
    photos, cameras = [], np.tile(np.eye(4), (6, 1, 1))
    for index, camera in enumerate(cameras):
        eye = np.array([0.3 * (index % 3 - 1), 0.3 * (index // 3) - 0.15, 0])
        front = eye + BOX * rays
        points = np.where((np.abs(front[:, :2]) < 0.5).all(1, keepdims=True), front, eye + WALL * rays)
        photos.append((255 * marble(points, 0.17)).astype(np.uint8).reshape(height, width, 3))
        camera[:3, 3] = eye + offset
    return photos, cameras, K


def share_on_a_surface(points):
    return float((((points[:, 2:] / torch.tensor([WALL, BOX])) - 1).abs().amin(1) < 0.03).float().mean())


@pytest.mark.parametrize(("width", "cloud", "offset"), [(96, True, 0), (96, False, 0), (300, False, 5e6)])
def test_seeds_lie_on_the_surfaces_in_their_colours(device, width, cloud, offset):
    known = np.random.default_rng(0).uniform([-1, -1, BOX], [1, 1, WALL], (200, 3)) if cloud else None
    told = []
    seeds = stereo_seeds(
        *capture(width, offset), 400, points=known, device=device, report=lambda *a: told.append(a)
    )
    points = seeds.points - offset
    assert 300 <= len(points) <= 400
    assert share_on_a_surface(points) > 0.8  # a patch on the box's edge has two depths
    assert 0.05 < float((points[:, 2] < 3).float().mean()) < 0.5
    assert np.median(abs(seeds.colors.numpy() - 255 * marble(points.numpy(), 0.17))) < 12
    assert told == [(done, 6) for done in range(1, 7)]


def test_what_a_mask_hides_changes_nothing():
    photos, cameras, K = capture()
    mask = np.ones(photos[0].shape[:2], bool)
    mask[20:50, 30:70] = False
    found = [
        stereo_seeds([np.where(mask[..., None], p, paint) for p in photos], cameras, K, 200, masks=[mask] * 6)
        for paint in (np.uint8(0), photos[0][::-1])
    ]
    assert len(found[0].points) > 100
    assert all(map(torch.equal, *found))


def test_photos_as_floats_give_the_same_seeds():
    photos, cameras, K = capture()
    as_floats = torch.from_numpy(np.array(photos)) / 255
    assert torch.equal(
        stereo_seeds(photos, cameras, K, 99).points, stereo_seeds(as_floats, cameras[:, :3], K, 99).points
    )


def test_nothing_is_invented_where_nothing_can_be_matched():
    photos, cameras, K = capture()
    for case in (
        ([np.full_like(photo, 90) for photo in photos], cameras),
        (photos[:1], cameras[:1]),
        (photos, cameras[[0] * 6]),
        ([photo[:5, :5] for photo in photos], cameras),
    ):
        assert stereo_seeds(*case, K, 100).points.shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cameras": np.eye(4)[None]}, r"cameras must be \[6, 4, 4\]"),
        ({"Ks": np.zeros((3, 3))}, "focal length"),
        ({"count": -1}, "negative"),
        ({"points": np.zeros(3)}, r"\[P, 3\]"),
        ({"masks": [None]}, "6 photos, but 1 masks"),
        ({"masks": [np.ones((2, 2))] * 6}, r"its mask \[2, 2\]"),
        ({"photos": np.zeros((6, 3, 20, 20))}, r"\[H, W, 3\]"),
        ({"photos": np.full((6, 20, 20, 3), 200.0)}, "divide them by 255"),
    ],
)
def test_bad_input_is_named(change, cause):
    arguments = dict(zip(("photos", "cameras", "Ks", "count"), (*capture(), 50), strict=True))
    with pytest.raises(InputError, match=cause):
        stereo_seeds(**arguments | change)

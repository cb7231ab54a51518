from functools import partial

import numpy as np
import pytest

from splat_densify.present.framing import frame, up_direction
from tests.present.rigs import TILT, balls, camera, facing, orbit, shifted, survey


def cloud(offset=(0, 0, 0)):
    return balls(np.random.default_rng(0).normal(0, 0.3, (500, 3)), offset=offset)


@pytest.mark.parametrize("rig", [orbit, partial(orbit, degrees=90), survey, facing])
def test_up_is_found_within_five_degrees(rig):
    assert up_direction(rig(TILT)) @ TILT[:, 2] > np.cos(np.radians(5))


def test_the_view_starts_at_the_camera_and_orbits_what_it_sees():
    cameras, offset = orbit(TILT), [4e6, 5e6, 100]
    eye = cameras[0].center
    cameras = shifted(cameras, offset)
    framing = frame(cloud(offset), cameras)
    np.testing.assert_allclose(framing.eye, eye, atol=1e-6)
    assert np.linalg.norm(framing.target) < 0.2


def test_a_view_from_above_keeps_the_photos_top_on_top():
    cameras = survey(TILT)[:4]
    right = frame(cloud(), cameras).upright()[0]
    assert right @ cameras[0].world_to_camera[0, :3] > 0.999


@pytest.mark.parametrize("means", [np.zeros((0, 3)), np.ones((1, 3)), np.full((2, 3), np.nan)])
@pytest.mark.parametrize("cameras", [[], facing(TILT)[:1], survey(TILT)[:1]])
def test_degenerate_scenes_still_get_a_view(means, cameras):
    framing = frame(balls(means), cameras)
    assert framing.distance > 0
    assert np.linalg.det(framing.upright()) == pytest.approx(1)


def test_without_cameras_the_view_is_of_the_subject_and_from_within_the_room():
    random = np.random.default_rng(0)
    walls = random.normal(size=(1200, 3))
    walls *= 20 / np.linalg.norm(walls, axis=1, keepdims=True)
    framing = frame(balls(np.vstack([random.normal([5, 2, 0], 0.5, (1000, 3)), walls])), [])
    assert np.linalg.norm(framing.target - [5, 2, 0]) < 0.2 and 2 < framing.distance < 5


def test_an_odd_first_photo_does_not_give_the_first_view():
    from_below, astray = camera(TILT, [0, -4, -3], 0, -37), camera(TILT, [0, -4.3, 2.5], 40, 30)
    cameras = [from_below, astray, *orbit(TILT)]
    np.testing.assert_allclose(frame(cloud(), cameras).eye, cameras[2].center)


def test_an_orbit_turns_about_the_subjects_middle_and_not_its_near_side():
    cameras = orbit(TILT)
    near_side = cloud().means / 10 + cameras[0].center / 5
    assert np.linalg.norm(frame(balls(near_side), cameras).target) < 1e-6

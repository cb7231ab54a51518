from dataclasses import replace

import numpy as np
import pytest
import torch

from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.data.splats.moving import moved
from splat_densify.present.cropping import subject_box
from splat_densify.present.framing import frame
from splat_densify.present.levelling import level
from splat_densify.render import rasterization
from tests.present.rigs import TILT, balls, camera, facing, orbit, shifted, survey
from tests.splats.splat_samples import random_splats


def picture(splats, camera):
    viewmat = shifted([camera], -splats.offset)[0].world_to_camera
    arrays = splats.means, splats.quats, np.exp(splats.log_scales), 1 / (1 + np.exp(-splats.opacity_logits))
    arrays += np.hstack([splats.sh0, splats.shN]), viewmat[None], camera.K[None]
    tensors = (torch.tensor(array, dtype=torch.float32) for array in arrays)
    return rasterization(*tensors, 100, 100, sh_degree=splats.sh_degree)[0].numpy()


def sky(random, count):
    directions = random.normal(size=(count, 3))
    return 40 * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def test_levelled_gaussians_look_the_same_from_the_levelled_cameras():
    offset = np.array([4e6, 5e6, 100])
    splats, cameras = random_splats(300, offset=offset), shifted(orbit(TILT), offset)
    splats.means *= 0.4
    upright, turned = level(splats, cameras)
    for before, after in zip(cameras[::4], turned[::4], strict=True):
        expected = picture(splats, before)
        assert np.mean((picture(upright, after) - expected) ** 2) < 1e-8
        assert np.mean((picture(replace(upright, shN=splats.shN), after) - expected) ** 2) > 1e-3


def test_levelling_puts_the_subject_at_the_origin_with_minus_y_up_and_keeps_the_first_view():
    post = np.random.default_rng(0).uniform([-0.3, -0.3, -0.5], [0.3, 0.3, 1.5], (500, 3))
    splats, cameras = balls(post @ TILT.T + 20), shifted(orbit(TILT), 20)
    upright, turned = level(splats, cameras)
    np.testing.assert_allclose(upright.means[:, 1], -post[:, 2], atol=1e-4)
    assert np.abs(upright.means[:, [0, 2]]).max() < 0.45
    assert min(np.linalg.norm(frame(upright, []).eye - camera.center) for camera in turned) < 1e-6


@pytest.mark.parametrize("cameras", [orbit(TILT), orbit(TILT, 90), survey(TILT), facing(TILT)])
def test_every_run_of_a_dataset_is_levelled_alike(cameras):
    random, marks = np.random.default_rng(0), np.eye(3)
    results = []
    for middle, offset in (-2, 0), (2, 1000):
        means = np.vstack([marks, random.normal(middle, 1, (200, 3))]) - offset
        results.append(level(balls(means, offset=offset), cameras)[0].means[:3])
    np.testing.assert_allclose(*results, atol=1e-3)


def test_other_held_out_photos_hardly_move_the_level_coordinates():
    turns = np.radians(np.arange(0, 360, 5))
    ring = [camera(TILT, [4 * np.sin(a), -4 * np.cos(a), 2], np.degrees(a), 20) for a in turns]
    whole, fewer = (level(balls(np.eye(3)), c)[0].means for c in (ring, np.delete(ring, np.s_[::8]).tolist()))
    np.testing.assert_allclose(whole, fewer, atol=0.01)


def test_cameras_that_face_one_way_look_along_z():
    _, turned = level(balls([[0, 0, 0]]), facing(TILT))
    np.testing.assert_allclose(turned[0].world_to_camera[:3, :3], np.eye(3), atol=1e-6)


@pytest.mark.parametrize("matrix", [TILT, -TILT])
@pytest.mark.parametrize("degree", [0, 1, 4])
def test_harmonics_of_any_degree_turn_and_mirror(matrix, degree):
    splats, directions = random_splats(3, degree), sky(np.random.default_rng(1), 9) / 40
    after = higher_basis(directions @ matrix.T, degree) @ moved(splats, matrix).shN
    np.testing.assert_allclose(after, higher_basis(directions, degree) @ splats.shN, atol=1e-5)


@pytest.mark.parametrize("cameras", [orbit(TILT), []], ids=["orbit", "no cameras"])
def test_the_subject_stays_and_the_background_goes(cameras):
    random = np.random.default_rng(0)
    splats = balls(np.vstack([random.uniform(-1, 1, (1000, 3)), sky(random, 600)]) @ TILT.T, radius=0.02)
    splats.log_scales[0] = 1
    box = subject_box(splats, cameras)
    assert box.holds(splats)[:1000].mean() > 0.99 and not box.holds(splats)[1000:].any()
    assert np.flatnonzero(~box.dwarfs(splats)).tolist() == [0]


def test_a_survey_keeps_all_the_ground_that_it_flew_over():
    random = np.random.default_rng(0)
    ground = random.uniform([-30, -30, 0], [30, 30, 0.2], (20_000, 3))
    splats = balls(np.vstack([ground, sky(random, 500)]) @ TILT.T)
    kept, away = subject_box(splats, survey(TILT)).holds(splats), np.abs(ground[:, :2] - 1.5).max(axis=1)
    assert kept[:20_000][away < 2].all() and not kept[:20_000][away > 5].any() and not kept[20_000:].any()


@pytest.mark.parametrize("cameras", [orbit(TILT)[:1], []])
def test_one_gaussian_is_its_own_subject(cameras):
    splats = balls([[0.1, 0.2, 0.3]])
    assert subject_box(splats, cameras).holds(splats).all()

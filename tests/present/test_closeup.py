from dataclasses import replace

import numpy as np
import pytest

from splat_densify.present import camera_path
from splat_densify.present.closeup import close_up, showing_all
from splat_densify.present.framing import frame
from tests.present.rigs import TILT, balls, orbit, shifted


def bench():
    """Close-ups have crowded its middle, and its ends have a Gaussian each."""
    middle = np.random.default_rng(0).normal(0, 0.1, (2000, 3))
    return balls(np.vstack([middle, [[-1.5, 0, 0], [1.5, 0.5, 0.2]]]) @ TILT.T, radius=0.01)


def close_ups():
    return [shifted([camera], -0.8 * camera.center)[0] for camera in orbit(TILT)]


def reach(splats, framing):
    """How near to the picture's edge the Gaussians come during an orbit. Beyond 1 they are out of it."""
    path = camera_path.orbit(framing, 72)
    local = np.einsum("fij,fnj->fni", path.rotations, splats.means - path.eyes[:, None])
    edges = np.tan(framing.field_of_view / 2) * np.array([framing.aspect, 1])
    return (np.abs(local[..., :2]) / edges / local[..., 2:].clip(1e-9)).max()


@pytest.mark.parametrize("shape", [(100, 100), (40, 100), (100, 40)])
@pytest.mark.parametrize("cameras", [close_ups(), orbit(TILT), []], ids=["close-ups", "afar", "no cameras"])
def test_all_that_was_kept_just_fits_into_the_first_view(cameras, shape):
    splats = showing_all(replace(bench(), photo_size=shape), cameras)
    assert 0.85 < reach(splats, close_up(splats, frame(splats, cameras))) < 0.93


def test_a_view_that_was_recorded_without_cameras_gives_way_to_them():
    framing = frame(showing_all(bench(), []), orbit(TILT))
    assert framing.up @ TILT[:, 2] > 0.999

import numpy as np
import pytest

from splat_densify.present.report.sides import Sides
from tests.present.rigs import TILT, camera, facing, orbit, survey


def test_a_whole_orbit_lacks_nothing():
    assert Sides.of(orbit(TILT)).gaps() == []


def test_a_survey_lacks_every_side():
    assert Sides.of(survey(TILT)).gaps() == ["at eye level, on every side", "from higher up, on every side"]


def test_photos_from_the_front_lack_the_rest():
    assert Sides.of(facing(TILT)).gaps() == [
        "at eye level, between the front right and the front left, by way of the back",
        "from higher up, on every side",
    ]


def test_right_is_the_right_of_the_front_photo():
    from_the_right = [camera(TILT, [5, 0, 0], 90, 0)]
    sides = Sides.of(facing(TILT) + from_the_right)
    assert np.degrees(sides.azimuths) == pytest.approx([0, 0, 0, 0, 90], abs=1e-3)
    assert "at the front right and between the back right and the front left" in sides.gaps()[0]

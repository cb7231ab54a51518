"""`export --scale`, by a factor and by GPS."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from splat_densify.data.dataset import load_dataset
from splat_densify.data.gps import Fix, fix_of
from splat_densify.data.splats.location import earth_centred
from splat_densify.data.splats.reading import read_splats
from splat_densify.errors import InputError
from splat_densify.present.cameras import find_cameras
from splat_densify.present.gps_fit import fit_to_gps, read_fixes
from tests.present.rigs import camera

TILT = Rotation.from_rotvec([0.4, -1.1, 2.0]).as_matrix()  # from east, north and up to the model's axes
HOME = np.array([-60.0, 179.9999, 40.0])  # so that a scene lies across the date line
METRES_A_DEGREE = np.array([111_412, 55_800, 1])  # there, from the tables of WGS 84
SURVEY = np.array([[20.0 * x, 15.0 * y, 0] for x in range(-3, 4) for y in range(-3, 4)])
STREET = np.array([[0, 5.0 * y, 0] for y in range(-20, 20)])


def fix_at(east, north, up):
    latitude, longitude, altitude = HOME + np.array([north, east, up]) / METRES_A_DEGREE
    return Fix(latitude, (longitude + 180) % 360 - 180, altitude)


def flight(places, noise=1.0, seed=0):
    """Cameras in units of 25 m, and their fixes."""
    cameras = [replace(camera(TILT, p / 25, 40 * i, 30), name=f"{i:03}") for i, p in enumerate(places)]
    measured = places + np.random.default_rng(seed).normal(0, noise, places.shape)
    return cameras, {c.name: fix_at(*place) for c, place in zip(cameras, measured, strict=True)}


def test_earth_centred_positions_are_those_of_wgs_84():
    found = earth_centred([0, 90, 45], [90, 0, 0], [10, 0, 0])
    known = [[0, 6_378_147, 0], [0, 0, 6_356_752.314], [4_517_590.879, 0, 4_487_348.409]]
    np.testing.assert_allclose(found, known, atol=0.01)


@pytest.mark.parametrize("places", [SURVEY, STREET])
@pytest.mark.parametrize("altitudes", ["right", "drifting", "missing"])
def test_metres_up_and_north_are_found_past_stray_fixes(places, altitudes):
    cameras, fixes = flight(places)
    for index, (name, fix) in enumerate(fixes.items()):
        error = {"right": 0, "drifting": 2.0 * index, "missing": np.nan}[altitudes]
        fixes[name] = fix._replace(altitude=fix.altitude + error)
    fixes |= {
        "000": Fix(12, 34),
        "001": fix_at(900, 0, 0),
        "002": fix_at(900, 0, 0),
        "030": fix_at(60, 90, 0),
    }
    del fixes["010"]
    fit = fit_to_gps(cameras, np.zeros(3), fixes)
    assert fit.strays == ("000", "001", "002", "030")
    assert fit.factor == pytest.approx(25, rel=0.02)
    np.testing.assert_allclose(fit.axes @ TILT, [[1, 0, 0], [0, 0, -1], [0, 1, 0]], atol=0.05)
    assert np.abs((np.array(fit.place[:2]) - HOME[:2] + 180) % 360 - 180).max() < 2e-5
    assert len(fit.place) == (2 if altitudes == "missing" else 3)


def test_the_stated_deviation_is_the_real_one():
    fits = [fit_to_gps(c, np.zeros(3), f) for c, f in (flight(SURVEY, 5, seed) for seed in range(12))]
    errors = np.array([np.log(fit.factor / 25) / fit.deviations[0] for fit in fits])
    assert 0.5 < np.sqrt(np.mean(errors**2)) < 1.5


def test_fixes_that_cannot_give_a_scale_are_refused_with_the_cause():
    cameras, fixes = flight(SURVEY)
    shuffled = np.random.default_rng(0).permutation(list(fixes))
    for cause, given in (
        ("within the error of a fix", flight(SURVEY / 100, 0.05)[1]),  # smooth, and so seemingly exact
        ("within the error of a fix", {name: fix._replace(error=65.0) for name, fix in fixes.items()}),
        ("within the error of a fix", dict.fromkeys(fixes, fixes["000"])),
        ("cannot work here", dict(zip(shuffled, fixes.values(), strict=True))),
        ("found 3 among 49", dict(list(fixes.items())[:3])),
    ):
        with pytest.raises(InputError, match=cause):
            fit_to_gps(cameras, np.zeros(3), given)


def exif_of(tags):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = tags
    return exif.tobytes()


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({1: "S", 2: (1, 30, 0), 3: "W", 4: (2, 0, 36), 5: b"\1", 6: 28.0, 31: 4.5}, (-1.5, -2.01, -28, 4.5)),
        ({1: "N", 2: (1, 0, 0), 3: "E", 4: (2, 0, 0)}, (1, 2, np.nan, np.nan)),
        ({1: "N", 2: (0, 0, 0), 3: "E", 4: (0, 0, 0)}, None),
        ({1: "N", 2: (91, 0, 0), 3: "E", 4: (2, 0, 0)}, None),
        ({6: 28.0}, None),
    ],
)
def test_tags_are_read(tags, expected):
    exif = Image.Exif()
    exif.load(exif_of(tags))
    assert fix_of(exif) == (expected and pytest.approx(expected, nan_ok=True))


def test_a_factor_scales_what_the_crop_kept_and_the_cameras_follow(cli, tiny_run, tiny_dataset, tmp_path):
    run, box = shutil.copytree(tiny_run, tmp_path / "run"), "--crop=-1,-1,-1,1,1,1"
    assert cli("export", run, run / "a.ply", box)[0] == 0
    assert cli("export", run, run / "b.ply", box, "--scale", "40")[0] == 0
    plain, scaled = read_splats(run / "a.ply"), read_splats(run / "b.ply")
    np.testing.assert_allclose(scaled.means, 40 * plain.means, rtol=1e-6)
    np.testing.assert_allclose(np.exp(scaled.log_scales), 40 * np.exp(plain.log_scales), rtol=1e-5)
    np.testing.assert_allclose(scaled.viewpoint, np.repeat([40, 1], [6, 4]) * plain.viewpoint)
    for dataset in None, tiny_dataset:
        near, far = (find_cameras(run / "b.ply", splats, dataset)[3].center for splats in (plain, scaled))
        np.testing.assert_allclose(far, 40 * near)
    assert "was exported with --scale" in cli("eval", run / "b.ply", tiny_dataset)[2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        *(([f"--scale={text}"], "Give gps, or a factor") for text in ("0", "-2", "nan", "inf", "2m", "")),
        (["--scale=gps"], "found 0 among"),
        (["--scale=gps", "--keep-location"], "needs --level"),
    ],
)
def test_a_bad_scale_writes_nothing(cli, tiny_run, tmp_path, flags, cause):
    status, _, error = cli("export", tiny_run, tmp_path / "a.ply", *flags)
    assert status == 1 and cause in error and not list(tmp_path.iterdir())


def test_gps_gives_the_location_away_only_on_request(cli, tiny_run, tiny_dataset, tmp_path):
    tagged = shutil.copytree(tiny_dataset, tmp_path / "tagged")
    for shot in load_dataset(tagged).cameras:
        x, y, z = 30 * shot.center  # x is north, and z is west
        latitude, longitude, altitude = np.array([60, 10, 40]) + np.array([x, -z, -y]) / METRES_A_DEGREE
        angles = [(int(a), int(a % 1 * 60), a * 60 % 1 * 60) for a in (latitude, longitude)]
        with Image.open(path := tagged / "images" / shot.name) as image:
            image.save(path, exif=exif_of({1: "N", 2: angles[0], 3: "E", 4: angles[1], 6: altitude}))
    flags = "--dataset", tagged, "--level", "--scale", "gps"
    status, said, _ = cli("export", tiny_run, tmp_path / "private.ply", *flags)
    assert status == 0 and "gives metres, to within" in said and "latitude" not in said
    before, after = read_splats(tiny_run), read_splats(tmp_path / "private.ply")
    expected = 30 * before.means[:, [2, 1, 0]] * [-1, 1, 1]
    np.testing.assert_allclose(after.means - after.means[0], expected - expected[0], rtol=0.01, atol=0.5)
    assert not after.place and not after.offset.any()

    assert "latitude" in cli("export", tiny_run, tmp_path / "kept.glb", *flags, "--keep-location")[1]
    assert read_splats(tmp_path / "kept.glb").place == pytest.approx((60, 10, 55), rel=0.02)
    assert read_splats(tmp_path / "kept.glb").place[:2] == pytest.approx((60, 10), abs=5e-5)
    assert "location is left out" in cli("export", tmp_path / "kept.glb", tmp_path / "again.spz")[2]
    assert not read_splats(tmp_path / "again.spz").place


@pytest.mark.slow
@pytest.mark.skipif("SPLAT_DENSIFY_SCENES" not in os.environ, reason="needs SPLAT_DENSIFY_SCENES")
def test_a_drone_survey_fits_and_a_few_steps_on_foot_do_not():
    def fitted(name):
        photos = load_dataset(Path(os.environ["SPLAT_DENSIFY_SCENES"]) / name)
        return fit_to_gps(photos.cameras, np.zeros(3), read_fixes(photos))

    assert 10 < fitted("caliterra").factor < 14
    with pytest.raises(InputError, match="within the error of a fix"):
        fitted("fern")

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splat_densify.data import exposure, survey
from splat_densify.data.background import plain_background
from splat_densify.data.capture.model import Shot
from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.data.exposure import UNSTEADY, exposure_spread
from splat_densify.data.options import DatasetOptions
from tests.data.captures import NAMES, noise, save, small_model, write_capture


def painted(root, paint, **options):
    """A capture of noise, with `paint(pixels)` applied to each photo."""
    write_capture(root)
    for i, name in enumerate(NAMES):
        pixels = noise(i)
        changed = paint(pixels)
        save(root / "images" / name, pixels if changed is None else changed, **options)
    return root


def on(color):
    def paint(pixels):
        plain = np.full_like(pixels, color)
        plain[16:, 24:40] = pixels[16:, 24:40]  # it stands on the bottom edge
        return plain

    return paint


@pytest.mark.parametrize("color", [(255, 255, 255), (0, 0, 0), (20, 180, 60)])
def test_a_plain_background_is_found(tmp_path, color):
    assert plain_background(load_dataset(painted(tmp_path / "png", on(color)))) == color
    found = plain_background(load_dataset(painted(tmp_path / "jpeg", on(color), format="JPEG", quality=70)))
    assert found == pytest.approx(color, abs=2)


@pytest.mark.parametrize("rows", [0, 20, 44], ids=["none", "sky", "wall and floor"])
def test_a_plain_top_that_is_seen_from_one_side_is_no_background(tmp_path, rows):
    assert plain_background(load_dataset(painted(tmp_path, lambda pixels: pixels[:rows].fill(255)))) is None


def ring(root, paint, distance=4.0, degrees=360):
    """Cameras on an arc about the origin, which look at it or, at a negative distance, away from it."""
    halves = np.radians(np.linspace(0, degrees, 9, endpoint=False)) / 2
    shots = [
        Shot(f"{i}.png", 1, (np.cos(h), 0, np.sin(h), 0), (0, 0, distance)) for i, h in enumerate(halves)
    ]
    write_capture(root, replace(small_model(), shots=tuple(shots)))
    for i, shot in enumerate(shots):
        pixels = noise(i)
        pixels[paint] = 230, 230, 240
        save(root / "images" / shot.name, pixels)
    return load_dataset(root)


@pytest.mark.parametrize("part", [np.s_[:20], np.s_[-20:], np.s_[:, :26], np.s_[:, -26:]])
def test_a_backdrop_above_a_table_is_found_however_the_photos_are_turned(tmp_path, part):
    assert plain_background(ring(tmp_path, part)) == (230, 230, 240)


def test_the_walls_of_a_room_and_a_strip_of_sky_are_no_background(tmp_path):
    assert plain_background(ring(tmp_path / "room", np.s_[:20], distance=-1.0)) is None
    assert plain_background(ring(tmp_path / "wall", np.s_[:20], degrees=80)) is None
    assert plain_background(ring(tmp_path / "strip", np.s_[:6])) is None
    assert plain_background(ring(tmp_path / "gap", np.s_[:20, :40])) is None


def test_the_demo_has_a_black_background(steady):
    assert plain_background(steady) == (0, 0, 0)


def test_alpha_and_masked_rims_are_no_background(tmp_path):
    keep = np.pad(np.full((32, 48), 255, np.uint8), 8)
    assert plain_background(load_dataset(painted(tmp_path / "a", lambda p: np.dstack([p, keep])))) is None
    for name in NAMES:
        save(tmp_path / "masks" / name, keep)
    masked = load_dataset(write_capture(tmp_path / "b"), DatasetOptions(masks=tmp_path / "masks"))
    assert plain_background(masked) is None


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steady")
    write_demo_dataset(folder, size=96, views=24)
    return load_dataset(folder)


def with_gains(dataset, folder, gains):
    views = []
    for view, gain in zip(dataset.views, gains, strict=True):
        pixels = np.asarray(Image.open(view.picture.path)) * gain
        save(folder / view.shot.name, pixels.clip(0, 255).round().astype(np.uint8))
        views.append(replace(view, picture=replace(view.picture, path=folder / view.shot.name)))
    return replace(dataset, views=tuple(views))


@pytest.mark.parametrize("most_photos", [48, 12])
def test_exposure_spread_recovers_the_gains(steady, tmp_path, monkeypatch, most_photos):
    monkeypatch.setattr(exposure, "_PHOTOS", most_photos)
    unsteady = with_gains(steady, tmp_path, np.exp(0.2 * (-1) ** np.arange(24)))
    assert exposure_spread(steady) < UNSTEADY / 2
    assert exposure_spread(unsteady) == pytest.approx(0.2, abs=0.04)
    assert exposure_spread(unsteady.with_max_size(16)) == exposure_spread(unsteady)


def test_held_out_photos_are_not_measured(steady, tmp_path):
    gains = [0.5 if index in steady.test else 1 for index in range(24)]
    assert exposure_spread(with_gains(steady, tmp_path, gains)) == exposure_spread(steady)


def test_exposure_cannot_be_measured_without_shared_points(steady):
    assert exposure_spread(replace(steady, points=steady.points[:0])) is None
    assert exposure_spread(replace(steady, points=steady.points + 1e6)) is None
    assert exposure_spread(replace(steady, train=steady.train[:2])) is None


def test_samples_are_bounded_and_even():
    assert survey.evenly(range(1001), 5) == [0, 250, 500, 750, 1000]
    assert survey.evenly([4, 7], 5) == [4, 7]
    assert survey.evenly([], 5) == []


@pytest.mark.parametrize("name", ["fern", "toy"])
def test_real_scenes_are_steady(scenes, name):
    assert exposure_spread(load_dataset(scenes / name)) < UNSTEADY


@pytest.mark.slow
@pytest.mark.parametrize("name", ["garden", "caliterra", "fern", "toy", "skull", "lund", "room"])
def test_real_skies_walls_and_dark_rooms_are_no_background(scenes, name):
    assert plain_background(load_dataset(scenes / name)) is None

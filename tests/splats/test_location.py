"""A georeferenced run's place stays out of files for sharing, and its dataset puts them back there."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.model import Model, Shot
from splat_densify.data.dataset import load_dataset
from splat_densify.data.run_cameras import write_cameras
from splat_densify.data.splats.export import export_splats
from splat_densify.data.splats.location import local_axes
from splat_densify.data.splats.moving import moved
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.present.cameras import find_cameras, moved_cameras
from splat_densify.present.framing import frame, up_direction
from splat_densify.present.levelling import level_axes
from splat_densify.present.viser_scene import for_viser
from splat_densify.train.frame import frame_of
from tests.splats.splat_samples import random_splats

LUND = np.array([3_507_514.0, 822_183.0, 5_245_597.0])  # Earth-centred, at 55.7 N and 13.2 E
UTM = np.array([386_512.0, 6_366_412.0, 40.0])  # Its northing is the Earth's radius.
SHARED = ".sog", ".spz", ".compressed.ply", ".glb"


def georeferenced(run, dataset, place, folder):
    """Copies of a run and its dataset that stand upright at `place`."""
    photos, splats = load_dataset(dataset), read_splats(run)
    axes = local_axes(place).T @ level_axes(up_direction(photos.cameras), photos.cameras)
    cameras = moved_cameras(photos.cameras, axes, -axes.T @ place)
    lenses = {shot.name: shot.lens_id for shot in photos.model.shots}
    shots = tuple(Shot.at(c.name, lenses[c.name], c.world_to_camera) for c in cameras)
    shutil.copytree(dataset / "images", folder / "dataset/images")
    model = Model(photos.model.lenses, shots, photos.points @ axes.T + place, photos.colors)
    write_model(folder / "dataset/sparse/0", model)
    photos = load_dataset(folder / "dataset")
    offset = frame_of(photos).offset
    (folder / "run").mkdir()
    write_ply(
        folder / "run/splats.ply", replace(moved(splats, axes, axes.T @ (offset - place)), offset=offset)
    )
    write_cameras(folder / "run", photos.cameras, offset)
    return folder / "run", folder / "dataset"


@pytest.fixture(scope="module", params=[LUND, UTM], ids=["Earth-centred", "UTM"])
def site(request, tiny_run, tiny_dataset, tmp_path_factory):
    return georeferenced(tiny_run, tiny_dataset, request.param, tmp_path_factory.mktemp("site"))


def test_local_axes_are_east_down_and_north():
    latitude, longitude = np.radians([55.7, 13.19])
    up = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    east, down, north = axes = local_axes(LUND)
    np.testing.assert_allclose(-down, up, atol=1e-3)
    assert east[2] == 0 and north[2] > 0 and np.linalg.det(axes) == pytest.approx(1)
    np.testing.assert_array_equal(local_axes(UTM), np.eye(3))


@pytest.mark.parametrize("ending", [*SHARED, ".splat"])
def test_a_file_for_sharing_says_nothing_of_the_place(cli, site, tmp_path, ending):
    status, _, err = cli("export", site[0], out := tmp_path / f"out{ending}")
    shared = read_splats(out)
    assert status == 0 and "--keep-location" in err
    assert not shared.offset.any() and np.abs(shared.means).max() < 1000
    assert not re.search(rb"(35075|8221|52455|3865|63664)\d\d\.", out.read_bytes())
    if ending != ".splat":  # Up in Earth-centred axes is a latitude and a longitude.
        np.testing.assert_allclose(shared.viewpoint[7:], [0, -1, 0], atol=1e-3)


def test_a_page_is_the_same_wherever_its_scene_lies(tiny_run, tiny_dataset, site):
    def centres(run):
        cameras = load_dataset(tiny_dataset if run == tiny_run else site[1]).cameras
        return for_viser(splats := read_splats(run), frame(splats, cameras), cameras)[0]

    np.testing.assert_allclose(centres(site[0]), centres(tiny_run), atol=0.02)


@pytest.mark.parametrize("ending", [".ply", *SHARED])
def test_the_exact_ply_and_the_flag_keep_it(cli, site, tmp_path, ending):
    flags = [] if ending == ".ply" else ["--keep-location"]
    cli("export", site[0], out := tmp_path / f"out{ending}", *flags)
    kept, whole = read_splats(out), read_splats(site[0])
    np.testing.assert_array_equal(kept.offset, whole.offset)
    assert np.median(KDTree(kept.means).query(whole.means)[0]) < 0.01


def test_the_dataset_puts_a_shared_file_back(cli, site, tmp_path):
    run, dataset = site
    cli("export", run, shared := tmp_path / "shared.spz")
    whole, again = (json.loads(cli("eval", path, dataset, "--json")[1])["psnr"] for path in (run, shared))
    assert again == pytest.approx(whole, abs=0.1)
    eyes = [camera.center for camera in find_cameras(shared, read_splats(shared), dataset)]
    assert KDTree(eyes).query(read_splats(shared).viewpoint[:3])[0] < 1e-4
    assert cli("export", shared, tmp_path / "clean.ply", "--clean", "--dataset", dataset)[0] == 0
    assert not read_splats(tmp_path / "clean.ply").offset.any()
    assert cli("train", dataset, "--out", tmp_path / "more", "--init", shared, "--steps=2")[0] == 0
    more, before = read_splats(tmp_path / "more"), read_splats(run)
    assert np.median(KDTree(before.means + before.offset).query(more.means + more.offset)[0]) < 0.05


def test_a_dataset_that_lies_a_step_away_is_refused(cli, site, tiny_run, tiny_dataset, tmp_path):
    cli("export", site[0], shared := tmp_path / "shared.spz")
    _, other = georeferenced(tiny_run, tiny_dataset, read_splats(site[0]).offset + 0.01, tmp_path)
    for command in ("eval", shared, other), ("export", shared, tmp_path / "a.ply", "--dataset", other):
        status, _, err = cli(*command)
        assert status == 1 and "--keep-location" in err


def test_a_location_that_is_gone_cannot_be_kept(cli, site, tmp_path):
    cli("export", site[0], shared := tmp_path / "shared.spz")
    assert "without its location" in cli("export", shared, tmp_path / "a.sog", "--keep-location")[2]


def test_a_place_that_lies_in_the_positions_goes_too(tmp_path):
    splats = random_splats(50, degree=0)
    splats.means += [53_000, 18_000, 0]
    export_splats(tmp_path / "out.splat", splats)
    assert np.abs(read_splats(tmp_path / "out.splat").means).max() < 5

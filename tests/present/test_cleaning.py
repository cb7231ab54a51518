import shutil
from dataclasses import replace

import numpy as np
import pytest

from splat_densify.color import SH_C0
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.run_record import split_mark
from splat_densify.data.splats import Splats
from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.present.cameras import find_cameras, find_photos
from splat_densify.present.cleaning import find_fog
from splat_densify.present.colors import calmed
from splat_densify.present.framing import frame
from splat_densify.train.evaluation import evaluate
from splat_densify.train.start.alignment import frame_mismatch
from tests.present.rigs import balls, facing

PLANTED = 6


@pytest.fixture
def foggy(tiny_run, tmp_path):
    """A run with white puffs in the air between its subject and its cameras. They alone lack harmonics."""
    shutil.copytree(tiny_run, run := tmp_path / "run")
    splats = read_splats(run)
    cameras = find_cameras(run, splats)
    view = frame(splats, cameras)
    places = [view.target + 0.4 * (camera.center - view.target) for camera in cameras[:PLANTED]]
    puffs = balls(places, [1, 1, 1], radius=0.03 * view.distance).with_sh_degree(splats.sh_degree)
    puffs.opacity_logits[:] = np.linspace(-2, 1, PLANTED)
    splats.shN[:, 0, 0] += 1e-6
    write_ply(run / "splats.ply", Splats.joined(len(splats) + PLANTED, [puffs, splats]))
    return run


def puffs_in(splats):
    return (~splats.shN.any(axis=(1, 2))).sum()


def test_fog_goes_and_the_surfaces_stay(cli, tiny_run, foggy, tmp_path):
    status, _, err = cli("export", foggy, tmp_path / "clean.ply", "--clean")
    assert status == 0 and "Gaussians: floaters and fog" in err
    sound, fogged, cleaned = map(read_splats, (tiny_run, foggy, tmp_path / "clean.ply"))
    assert (puffs_in(fogged), puffs_in(cleaned)) == (PLANTED, 0) and len(cleaned) > 0.9 * len(sound)
    photos = find_photos(tiny_run, sound)
    sound, fogged, cleaned = (evaluate(splats, photos)["psnr"] for splats in (sound, fogged, cleaned))
    assert cleaned > sound - 0.05 > fogged + 0.2


def test_cleaning_never_goes_by_a_photo_that_the_file_held_out(tiny_run, tiny_dataset, tmp_path):
    thirds = load_dataset(tiny_dataset, DatasetOptions(test_every=3))
    splats = replace(read_splats(tiny_run), split=split_mark(thirds))
    assert find_photos(tmp_path / "alone.ply", splats, tiny_dataset).train == thirds.train


def test_a_large_file_is_in_its_frame_although_its_largest_gaussians_show_nothing(tiny_run):
    splats = read_splats(tiny_run).with_sh_degree(0)
    view, photos = frame(splats, find_cameras(tiny_run, splats)), find_photos(tiny_run, splats)
    sky = balls(np.tile(view.eye + 1000 * view.distance * view.up, (210_000, 1)), radius=view.distance)
    assert frame_mismatch(Splats.joined(len(splats) + len(sky), [splats, sky]), photos) is None
    assert "another frame" in frame_mismatch(sky, photos)


def test_a_file_from_elsewhere_is_cleaned_levelled_and_cropped_at_once(cli, foggy, tiny_dataset, tmp_path):
    alone, out = shutil.copy(foggy / "splats.ply", tmp_path / "alone.ply"), tmp_path / "out.ply"
    status, _, err = cli("export", alone, out, "--clean")
    assert status == 1 and "--clean needs the photos" in err and not out.exists()
    flags = "--dataset", tiny_dataset, "--level", "--crop=-inf,-inf,-inf,0.5,inf,inf", "--overwrite"
    cli("export", alone, out, *flags)
    assert puffs_in(read_splats(out)) > 0
    assert cli("export", alone, out, *flags, "--clean")[0] == 0
    assert puffs_in(read_splats(out)) == 0 and read_splats(out).means[:, 0].max() <= 0.5
    assert "was levelled" in cli("export", out, tmp_path / "again.ply", "--clean")[2]


def test_a_speck_that_one_photo_alone_saw_goes(tiny_run):
    splats = read_splats(tiny_run)
    cameras, photos = find_cameras(tiny_run, splats), find_photos(tiny_run, splats)
    view, eye = frame(splats, cameras), photos.cameras[photos.train[0]].center
    speck = balls([eye + 0.05 * (view.target - eye)], [1, 1, 1], radius=0.002 * view.distance)
    both = Splats.joined(len(splats) + 1, [speck.with_sh_degree(splats.sh_degree), splats])
    assert find_fog(both, photos, cameras, np.ones(len(both), bool))[0]


def test_colours_are_calmed_only_where_no_camera_saw_them():
    cameras = facing(np.eye(3))
    garish = balls([[1.5, 0, 0], [0, -20, 0]]).with_sh_degree(3)  # the second is behind the cameras
    garish.shN[:] = np.random.default_rng(0).normal(0, 0.2, garish.shN.shape)
    calm = calmed(garish, cameras)

    def colors(splats, rays):
        return (
            SH_C0 * splats.sh0[0]
            + higher_basis(rays / np.linalg.norm(rays, axis=1)[:, None], 3) @ splats.shN[0]
        )

    seen = garish.means[0] - np.array([camera.center for camera in cameras])
    around = np.random.default_rng(1).normal(size=(200, 3))
    assert np.abs(colors(calm, seen) - colors(garish, seen)).max() < 0.02
    assert colors(calm, around).std(0).mean() < 0.6 * colors(garish, around).std(0).mean()
    assert np.array_equal(calm.shN[1], garish.shN[1])
    garish.shN[:, 3:] = 0  # as --sh-keep leaves them
    assert calmed(garish, cameras) is garish

import gzip
import json
import shutil

import numpy as np
import pytest

from splat_densify.cli.main import main
from splat_densify.data.run_cameras import write_cameras
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.splats.reading import read_splats
from tests.present.rigs import TILT, orbit
from tests.splats.splat_samples import random_splats


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    splats = random_splats(10)
    splats.means[0] = np.nan
    write_ply(tmp_path / "splats.ply", splats)


def test_says_what_was_written_and_what_was_lost(tmp_path, capsys):
    assert main(["export", "splats.ply", "out.splat"]) == 0
    out, err = capsys.readouterr()
    assert "out.splat: 9 Gaussians in 288 B" in out
    assert "Dropped 1 of 10 Gaussians: not finite" in err and "SH degree 3 is cut to 0" in err
    assert (tmp_path / "out.splat").stat().st_size == 288


def test_overwrites_only_when_asked(tmp_path):
    (tmp_path / "out.spz").write_text("mine")
    assert main(["export", "splats.ply", "out.spz"]) == 1
    assert (tmp_path / "out.spz").read_text() == "mine"
    assert main(["export", "splats.ply", "out.spz", "--overwrite"]) == 0
    assert (tmp_path / "out.spz").read_bytes().startswith(b"\x1f\x8b")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["splats.ply", "out.obj"], ".splat, .compressed.ply, .spz, .sog, .glb, .ply, .html"),
        ([".", "splats.ply", "--overwrite"], "is the input"),
        (["folder.spz", "out.spz"], "a folder without a splats.ply"),
        (["splats.ply", "out.spz", "--level"], "--level needs cameras"),
        (["splats.ply", "out.spz", "--crop=1,2,3"], "six numbers"),
        (["splats.ply", "out.spz", "--crop=0,0,0,1,1,nan"], "six numbers"),
        (["splats.ply", "out.spz", "--crop=7,7,7,8,8,8"], "Most of them lie within --crop=-"),
        (["splats.ply", "out.sog", "--max-mb=0"], "above 0"),
        (["splats.ply", "out.sog", "--max-mb=nan"], "above 0"),
        (["splats.ply", "out.sog", "--max-mb=0.001"], "allows 1.0 kB, but .sog takes"),
        (["splats.ply", "out.sog", "--spz-axes=rdf"], "give --source-axes"),
        (["splats.ply", "out.spz", "--source-axes=rdf"], "is not an SPZ"),
        (["splats.ply", "out.html", "--keep-location"], "no location"),
        (["splats.ply", "out.sog", "--keep-location", "--level"], "no location"),
        (["none.ply", "out.spz"], "Cannot read none.ply"),
        (["splats.ply", "folder.spz", "--overwrite"], "is a folder"),
        (["plain.compressed.ply", "plain.compressed.ply", "--overwrite"], "is the input"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(tmp_path, capsys, arguments, cause):
    (tmp_path / "folder.spz").mkdir()
    write_ply(tmp_path / "plain.compressed.ply", random_splats(2))
    before = {path: path.stat().st_size for path in tmp_path.iterdir()}
    assert main(["export", *arguments]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert {path: path.stat().st_size for path in tmp_path.iterdir()} == before


def test_an_spz_in_a_plys_axes_is_written_and_read_on_request(cli, tmp_path):
    assert cli("export", "splats.ply", "named.spz", "--spz-axes=rdf")[0] == 0
    plain = bytearray(gzip.decompress((tmp_path / "named.spz").read_bytes())[:-12])
    plain[14] = 0  # As splat-transform 3 writes it: without the extension that names the axes.
    (tmp_path / "unnamed.spz").write_bytes(gzip.compress(plain))
    assert cli("export", "unnamed.spz", "back.ply", "--source-axes=rdf")[0] == 0
    means = random_splats(10).means[1:]
    for name, signs in ("named.spz", 1), ("back.ply", 1), ("unnamed.spz", [1, -1, -1]):
        np.testing.assert_allclose(read_splats(name).means, means * signs, atol=1e-5)


@pytest.mark.parametrize("ending", [".ply", ".compressed.ply", ".spz", ".sog"])
def test_a_runs_first_view_goes_with_its_file(cli, tiny_run, ending):
    assert cli("export", tiny_run, f"out{ending}")[0] == 0
    eyes = np.array([camera["position"] for camera in json.loads((tiny_run / "cameras.json").read_text())])
    eye = read_splats(f"out{ending}").viewpoint[:3]
    assert np.linalg.norm(eyes - eye, axis=1).min() < 0.3 * np.ptp(eyes, axis=0).max()


def test_a_cropped_export_keeps_its_own_cameras_and_its_view_beside_others(cli, tiny_run, tmp_path):
    shutil.copy(tiny_run / "cameras.json", tmp_path)
    cli("export", tiny_run, "cropped.ply", "--crop=auto")
    assert cli("export", "cropped.ply", "level.ply", "--level")[0] == 0
    write_cameras(tmp_path, orbit(TILT), np.zeros(3))
    cli("export", "cropped.ply", "again.spz")
    assert read_splats("again.spz").viewpoint == read_splats("cropped.ply").viewpoint
    assert "needs cameras" in cli("export", "cropped.ply", "tilted.ply", "--level")[2]


def test_a_box_may_have_its_corners_in_any_order(cli):
    status, _, err = cli("export", "splats.ply", "out.ply", "--crop", "-9,0,-9,9,-inf,9")
    means = random_splats(10).means[1:]
    assert status == 0 and f"Dropped {10 - (means[:, 1] <= 0).sum()} of 10 Gaussians: outside the crop" in err
    np.testing.assert_array_equal(read_splats("out.ply").means, means[means[:, 1] <= 0])


def test_the_printed_box_repeats_the_automatic_crop(cli, tiny_run):
    _, out, _ = cli("export", tiny_run, "auto.ply", "--crop=auto", "--level")
    assert cli("export", tiny_run, "typed.ply", out.split()[2], "--level")[0] == 0
    auto, typed, whole = (len(read_splats(path)) for path in ("auto.ply", "typed.ply", tiny_run))
    assert auto == pytest.approx(typed, rel=0.02) and whole / 3 < auto < whole


def test_eval_takes_every_format_and_refuses_a_levelled_file(cli, tiny_run, tiny_dataset):
    expected = json.loads((tiny_run / "metrics.json").read_text())["psnr"]
    for name, loss in (
        (tiny_run, 1e-4),
        ("out.spz", 0.1),
        ("out.sog", 0.2),
        ("out.compressed.ply", 0.1),
        ("out.splat", 1),
    ):
        if name != tiny_run:
            cli("export", tiny_run, name)
        assert json.loads(cli("eval", name, tiny_dataset, "--json")[1])["psnr"] == pytest.approx(
            expected, abs=loss
        )
    cli("export", tiny_run, "level.spz", "--level")
    status, _, err = cli("eval", "level.spz", tiny_dataset)
    assert status == 1 and "without --level" in err

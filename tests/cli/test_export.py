import numpy as np
import pytest

from splat_densify.cli.main import main
from splat_densify.data.splats.ply import write_ply
from tests.data.splat_samples import random_splats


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
        (["splats.ply", "out.ply"], ".splat, .compressed.ply, .spz"),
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

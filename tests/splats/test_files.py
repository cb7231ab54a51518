"""What every writer promises: nothing is lost or left behind, whatever happens while it writes."""

import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest

from splat_densify.data.splats.export import ENCODERS
from splat_densify.data.splats.ply import write_ply
from splat_densify.errors import InputError
from splat_densify.files import atomic_write, remove_partials
from splat_densify.present.film_files import write_film
from tests.splats.splat_samples import random_splats

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), np.uint8)
FILMS = [("film.mp4", "film.mp4"), ("frames", "frames/frame_00001.png")]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ply(tmp_path / "in.ply", random_splats(500))


def files():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def mode(name):
    return Path(name).stat().st_mode & 0o777


def during_export(monkeypatch, act):
    encode = ENCODERS[".spz"]
    monkeypatch.setitem(ENCODERS, ".spz", lambda *arguments: (encode(*arguments), act())[0])


def test_two_writers_of_one_name_keep_their_bytes_apart():
    path = Path("x" * 255)
    with atomic_write(path) as slow:
        slow.write(b"slow")
        with atomic_write(path) as fast:
            fast.write(b"the fast one")
        assert path.read_bytes() == b"the fast one"
    assert path.read_bytes() == b"slow" and files() == ["in.ply", path.name]


def test_an_export_spares_a_file_that_appears_meanwhile(cli, monkeypatch):
    during_export(monkeypatch, lambda: Path("out.spz").write_text("mine"))
    status, out, err = cli("export", "in.ply", "out.spz")
    assert status == 1 and "out.spz exists" in err and "Wrote" not in out
    assert Path("out.spz").read_text() == "mine" and files() == ["in.ply", "out.spz"]


@pytest.mark.parametrize(("out", "taken"), FILMS)
def test_a_film_spares_a_file_that_appears_meanwhile(out, taken):
    def frames():
        yield from FRAMES
        Path(taken).write_text("mine")

    with pytest.raises(InputError, match="--overwrite"):
        write_film(Path(out), frames(), overwrite=False)
    assert Path(taken).read_text() == "mine" and files() == [taken, "in.ply"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_partial_file(cli, monkeypatch, request, number):
    usual = signal.signal(number, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(number, usual))

    def stop():
        assert callable(signal.getsignal(number))  # or it would kill the tests
        signal.raise_signal(number)

    during_export(monkeypatch, stop)
    assert cli("export", "in.ply", "out.spz")[0] == 128 + number
    assert files() == ["in.ply"] and signal.getsignal(number) is signal.SIG_DFL


def test_a_private_file_stays_private_while_and_after_it_is_replaced(cli, monkeypatch, request):
    usual = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(usual))
    cli("export", "in.ply", "out.spz")
    assert mode("out.spz") == 0o644
    Path("out.spz").chmod(0o600)
    modes = []
    during_export(monkeypatch, lambda: modes.extend(map(mode, Path().glob(".*.partial"))))
    assert cli("export", "in.ply", "out.spz", "--overwrite")[0] == 0
    assert [*modes, mode("out.spz")] == [0o600, 0o600]


@pytest.mark.parametrize(("out", "private"), FILMS)
def test_a_private_film_stays_private(out, private):
    write_film(Path(out), FRAMES, overwrite=False)
    Path(private).chmod(0o600)
    write_film(Path(out), FRAMES[:2], overwrite=True)
    assert mode(private) == 0o600 and "frames/frame_00002.png" not in files()


@pytest.mark.parametrize("out", [*(f"out{ending}" for ending in ENCODERS), "film.mp4", "frames"])
def test_a_full_disk_is_reported_with_the_name_of_the_file(cli, out):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        if out.startswith("out"):
            assert f"{out}: File too large" in cli("export", "in.ply", out)[2]
        else:
            with pytest.raises(OSError, match=f"File too large: '{out}'"):
                write_film(Path(out), FRAMES, overwrite=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files() == ["in.ply"]


def test_only_the_partials_of_one_file_are_removed():
    for name in ".a[1].pt.0123abcd.partial", ".a[1].pt.partial", ".b.pt.0123abcd.partial":
        Path(name).touch()
    remove_partials(Path("a[1].pt"))
    assert files() == [".b.pt.0123abcd.partial", "in.ply"]

import os
import shlex
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock

from splat_densify.cli.main import main
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.prepare import pairs
from splat_densify.data.prepare.pipeline import prepare
from tests.data.captures import save
from tests.prepare.room import position_error, view, walk, write_photos, write_video

slow = pytest.mark.slow
HERE = np.zeros(3)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_from_the_refusal_to_a_dataset(tmp_path, capfd):
    cameras = walk(5)
    photos = write_photos(tmp_path / "my photos", cameras)
    (photos / "00.jpg").rename(photos / "0 é.jpg")
    save(photos / "elsewhere.jpg", view(HERE, seed=1))
    save(photos / "pocket.png", np.zeros((192, 256, 3), np.uint8))
    for name in "01.jpg", "pocket.png":
        save(photos / f"{name}.mask.png", np.tile(np.arange(256) < 200, (192, 1)))
    before = contents(photos)
    assert main(["inspect", str(photos)]) == 1
    assert main(shlex.split(capfd.readouterr().err.splitlines()[-1])[1:]) == 0
    out, err = capfd.readouterr()
    assert "Registered 5 of 7 photos" in out and "Placing cameras" in out and err == ""
    assert "No overlap with any other photo:\n  elsewhere.jpg" in out and "plain:\n  pocket.png" in out

    folder = tmp_path / "my photos-dataset"
    dataset = load_dataset(folder, DatasetOptions(masks=folder / "masks"))
    assert sorted(path.name for path in folder.iterdir()) == ["images", "masks", "sparse"]
    assert "Copied 1 mask" in out and [path.name for path in (folder / "masks").iterdir()] == ["01.jpg.png"]
    assert dataset.cameras[0].name == "0 é.jpg" and all("duplicate" in note for note in dataset.notes[1:])
    assert position_error(dataset, [eye for eye, _ in cameras]) < 0.01
    assert dataset.cameras[0].K[0, 0] == pytest.approx(0.8 * 256, rel=0.02)
    assert contents(photos) == before


@slow
def test_a_portrait_video(tmp_path):
    cameras = walk(30)
    frames = [view(*camera, size=(192, 256)).rotate(90, expand=True) for camera in cameras]
    prepared = prepare(write_video(tmp_path / "a.mp4", frames, -90), tmp_path / "out", frames=6)
    dataset = load_dataset(tmp_path / "out")
    assert [(camera.width, camera.height) for camera in dataset.cameras] == [(192, 256)] * 6
    assert position_error(dataset, [cameras[int(name[-10:-4])][0] for name in prepared.registered]) < 0.02


@slow
def test_two_cameras_and_chosen_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "ALL_PAIRS_UP_TO", 0)
    cameras = walk(8)
    write_photos(tmp_path / "in/a", cameras[::2])
    write_photos(tmp_path / "in/b", cameras[1::2], size=(192, 256), focal=1.0)
    save(tmp_path / "in/blank.png", np.zeros((64, 64, 3), np.uint8))
    assert prepare(tmp_path / "in", tmp_path / "out").cameras == 2
    dataset = load_dataset(tmp_path / "out")
    assert position_error(dataset, [eye for eye, _ in cameras[::2] + cameras[1::2]]) < 0.02
    assert [dataset.cameras[i].K[0, 0] for i in (0, 4)] == pytest.approx([205, 256], rel=0.03)


@slow
def test_a_fisheye(tmp_path):
    photos = write_photos(tmp_path / "in", walk(6), fisheye=True, focal=0.52, size=(320, 240))
    assert main(["prepare", str(photos), "--out", str(tmp_path / "out"), "--fisheye"]) == 0
    assert position_error(load_dataset(tmp_path / "out"), [eye for eye, _ in walk(6)]) < 0.01


@slow
def test_flat_ground_from_above(tmp_path):
    photos = write_photos(tmp_path / "in", [(np.array([x, 0, 1.8]), 0) for x in np.linspace(-1, 1, 8)])
    prepared = prepare(photos, tmp_path / "out")
    assert (len(prepared.registered), prepared.notes) == (8, ())


@pytest.mark.parametrize(
    ("views", "message"),
    [
        (lambda: [view(HERE, yaw) for yaw in (0, 9)], "Too few photos: 2"),
        (lambda: [np.full((64, 64, 3), i, np.uint8) for i in range(3)], "Too little detail in 3 of 3"),
        pytest.param(lambda: [view(HERE, seed=i) for i in range(3)], "do not overlap enough", marks=slow),
        pytest.param(lambda: [view(HERE, yaw) for yaw in range(0, 50, 10)], "only turned", marks=slow),
    ],
)
def test_a_failed_capture_gets_its_cause_and_leaves_nothing(tmp_path, capsys, views, message):
    for i, image in enumerate(views()):
        save(tmp_path / f"in/{i}.png", image)
    assert main(["prepare", str(tmp_path / "in"), "--out", str(tmp_path / "new/out")]) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [tmp_path / "in"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gone --out new", "gone does not exist"),
        ("in/00.jpg --out new", "is not a video"),
        ("raw --out new", "holds no photos or videos"),
        ("raw --out new", "(a.NEF). Export them as JPEG"),
        ("in --out in/new", "never changed"),
        ("in --out raw", "raw is not empty"),
        ("in --out raw/a.NEF", "is a file"),
        ("in --out new --frames 9", "--frames is for video"),
        ("in --out new --frames 0", "at least 3"),
        ("in --out new --fov 170", "A wider lens needs --fisheye"),
        ("in --out new --fov nan", "--fov must be from 6 to 135"),
    ],
)
def test_what_is_refused_at_once(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "in", walk(1))
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a.NEF").write_bytes(b"raw")
    before = sorted(tmp_path.rglob("*"))
    assert main(["prepare", *arguments.split()]) == 1
    assert message in capsys.readouterr().err and sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("module", "stand_in", "file"),
    [
        ("pycolmap", None, "a.jpg"),
        ("pycolmap", SimpleNamespace(SceneManager=None), "a.jpg"),
        ("av", None, "a.mp4"),
        ("pi_heif", None, "a.heic"),
    ],
)
def test_a_missing_extra_gets_the_install_command(tmp_path, monkeypatch, capsys, module, stand_in, file):
    monkeypatch.setitem(sys.modules, module, stand_in)
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / file).touch()
    assert main(["prepare", str(tmp_path / "in"), "--out", str(tmp_path / "out")]) == 1
    assert 'pip install ".[capture]"' in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_remains_of_a_killed_run_are_cleared_but_a_live_one_is_left_alone(tmp_path, capsys):
    command = ["prepare", str(write_photos(tmp_path / "in", walk(1))), "--out", str(tmp_path / "out")]
    (tmp_path / "out/.preparing/images").mkdir(parents=True)
    with FileLock(tmp_path / "out/.preparing.lock"):
        assert main(command) == 1
        assert "Another process" in capsys.readouterr().err and (tmp_path / "out/.preparing").exists()
    assert main(command) == 1
    assert "Too few photos" in capsys.readouterr().err and list((tmp_path / "out").iterdir()) == []


@slow
@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(("stop", "stage"), [(signal.SIGINT, "Finding"), (signal.SIGTERM, "Matching")])
def test_stopping_leaves_nothing(tmp_path, stop, stage):
    photos = write_photos(tmp_path / "in", walk(8))
    command = [sys.executable, "-m", "splat_densify", "prepare", photos, "--out", tmp_path / "out"]
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job passes on "ignore"
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, usual)
        assert any(line.startswith(stage) for line in process.stdout)
        process.send_signal(stop)
        assert (process.communicate()[1], process.returncode) == ("Interrupted.\n", 130)
    assert not (tmp_path / "out").exists()

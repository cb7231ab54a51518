import re
import struct
import tempfile
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splat_densify.data.capture.colmap import binary as colmap_binary
from splat_densify.data.capture.colmap import open_model
from splat_densify.data.capture.colmap import text as colmap_text
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.lenses import LENS_MODELS, Lens
from splat_densify.data.capture.model import Model, Shot
from splat_densify.data.capture.names import decode_name
from splat_densify.errors import InputError
from tests.data import captures
from tests.data.captures import assert_same_model, write_text_model
from tests.data.oracle import pycolmap

WRITERS = [write_model, write_text_model]
small_model = partial(captures.small_model, points=5)


def assert_matches_pycolmap(model, truth):
    images = {image.name: image for image in truth.images.values() if image.has_pose}
    assert sorted(shot.name for shot in model.shots) == sorted(images)
    for shot in model.shots:
        image, lens = images[shot.name], model.lenses[shot.lens_id]
        # pycolmap keeps a text model's rounded quaternions at their length
        np.testing.assert_allclose(shot.world_to_camera[:3], image.cam_from_world().matrix(), atol=1e-5)
        assert (lens.model, lens.width) == (image.camera.model.name, image.camera.width)
        np.testing.assert_allclose(lens.params, image.camera.params, rtol=1e-12)
    expected = sorted((*point.xyz, *point.color) for point in truth.points3D.values())
    np.testing.assert_allclose(sorted(np.hstack([model.points, model.colors]).tolist()), expected, rtol=1e-12)


@pytest.mark.parametrize("write", ["write_binary", "write_text"])
def test_rigs_and_frames_give_each_photo_its_own_pose(tmp_path, write):
    pycolmap.set_random_seed(0)
    options = pycolmap.SyntheticDatasetOptions(num_rigs=2, num_cameras_per_rig=3, num_frames_per_rig=2)
    truth = pycolmap.synthesize_dataset(options)
    getattr(truth, write)(tmp_path)
    assert list(tmp_path.glob("frames.*"))
    assert_matches_pycolmap(open_model(tmp_path).model, truth)


def test_pycolmap_reads_what_we_write(tmp_path):
    write_model(tmp_path, small_model())
    assert_matches_pycolmap(small_model(), pycolmap.Reconstruction(tmp_path))


def test_a_real_binary_model(scenes):
    found = open_model(scenes / "fern")
    assert_matches_pycolmap(found.model, pycolmap.Reconstruction(found.folder))


@pytest.mark.parametrize("name", ["text_simple_pinhole", "text_subfolders", "text_camera_per_image"])
def test_text_models_of_other_tools(colmap_samples, name):
    found = open_model(colmap_samples / name)
    assert_matches_pycolmap(found.model, pycolmap.Reconstruction(found.folder))
    assert found.notes == ()


def test_kapture_model_with_commas_and_no_points(colmap_samples):
    model = open_model(colmap_samples / "text_opencv_fisheye_no_points").model
    assert (len(model.shots), model.points.shape) == (6, (0, 3))
    assert (model.shots[0].name, model.shots[0].lens_id) == ("rightraw/frame_000000001.jpg", 2)
    assert model.shots[0].translation[2] == -2.868626176500939


def on_data_lines(change):
    return lambda text: "".join(line if line[0] == "#" else change(line) for line in text.splitlines(True))


KEYPOINTS = "1.5 2.5 -1 3.5 4.5 1\n"
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "bom without comments": lambda text: "\ufeff" + text.partition("\n")[2],
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": on_data_lines(lambda line: line.replace(" ", "\t")),
    "commas": on_data_lines(lambda line: line.replace(" ", ",")),
    "commas and spaces": on_data_lines(lambda line: line.replace(" ", ", ")),
    "padded": on_data_lines(lambda line: "  " + line.replace(" ", "   ").replace("\n", " ,,\n")),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last newline": str.rstrip,
    "no keypoint lines": lambda text: text.replace(KEYPOINTS, ""),
    "one keypoint line missing": lambda text: text.replace(KEYPOINTS, "", 1),
    "empty keypoint lines": lambda text: text.replace(KEYPOINTS, "\n"),
    "quoted names": lambda text: re.sub(r"(\w\.png)", r'"\1"', text),
    "sizes as floats": lambda text: text.replace("PINHOLE 64 48", "pinhole 64.0 48.0"),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_of_text_read_alike(tmp_path, form):
    found = open_model(write_text_model(tmp_path, small_model(), FORMS[form]))
    assert_same_model(found.model, small_model())
    assert found.notes == ()


@pytest.mark.parametrize("keypoints", [KEYPOINTS, ""])
def test_awkward_names_are_kept_whole(tmp_path, keypoints):
    names = ("my  trip/a 1.png", "0001", "1,5 x, y.png", "2024 01 02.png", "写真/été #2.png")
    write_text_model(tmp_path, small_model(names), lambda text: text.replace(KEYPOINTS, keypoints))
    assert tuple(shot.name for shot in open_model(tmp_path).model.shots) == names


def test_names_have_one_spelling():
    for raw in ("x/é.png".encode(), "x\\e\u0301.png".encode(), "x/é.png".encode("cp1252")):
        assert decode_name(raw) == "x/é.png"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.96", "0,96", r"images.txt, line 2: '0,96' has a comma"),
        (" 4.0 ", " 4,000.5 ", r"images.txt, line 2: '4,000.5' has a comma"),
        ("60.0 62.0", "60,5", r"cameras.txt, line 2: '60,5' has a comma"),
        ("0.28", "abc", r"images.txt, line 2: 'abc' is not a number"),
        (" c.png\n" + KEYPOINTS, "", r"images.txt, line 6: .* 9 of at least 10 fields"),
        (KEYPOINTS, KEYPOINTS[:-1] * 2 + " 7 8\n", r"images.txt, line 3"),
        (" 25.0", "", r"cameras.txt: camera 1 has 3 parameters, but PINHOLE takes 4"),
        ("60.0", "-60.0", "positive focal length"),
        ("60.0", "nan", "finite parameters"),
        ("64 48", "64.5 48", "'64.5' is not a whole number"),
        ("64 48", "640000 480000", "640000x480000"),
        ("25.0\n", "25.0\n1 PINHOLE 8 8 1 1 1 1\n", "camera 1 was already defined"),
        ("PINHOLE", "EUCM", "'EUCM'.*colmap image_undistorter"),
        ("PINHOLE", "FUTURE", "'FUTURE'.*colmap image_undistorter"),
        ("1 b.png", "7 b.png", "'b.png' uses camera 7, which cameras.txt lacks"),
        ("b.png", "a.png", "lists 'a.png' twice"),
        ("0.96 0.0 0.0 0.28", "0 0 0 0", "'a.png' has no usable pose"),
        ("0.25", "inf", "'a.png' has no usable pose"),
        ("points: 5\n", "points: 5\n9 0 0 0 256 0 0 0\n", "points3D.txt, line 2: its colour"),
        ("points: 5\n", "points: 5\n9 0 0 0 0.5 0.5 0.5 0\n", "'0.5' is not a whole number"),
    ],
)
def test_broken_text_is_located(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        open_model(write_text_model(tmp_path, small_model(), lambda text: text.replace(old, new)))


def test_text_cut_at_a_line_end_is_noticed(tmp_path):
    write_text_model(tmp_path, small_model(), lambda text: "".join(text.splitlines(True)[:5]))
    photos, points = open_model(tmp_path).notes
    assert "announces 3 photos but holds 2" in photos
    assert "announces 5 points but holds 4" in points


def test_quaternions_need_not_be_normalised():
    shot = small_model().shots[0]
    longer = replace(shot, quaternion=tuple(-7 * value for value in shot.quaternion))
    np.testing.assert_allclose(longer.world_to_camera, shot.world_to_camera, atol=1e-15)


def test_an_unsupported_lens_matters_only_if_used(tmp_path):
    model = small_model()
    model.lenses[2] = Lens("SIMPLE_DIVISION", 64, 32, (60, 32, 16, 0))
    write_model(tmp_path, model)
    assert_same_model(open_model(tmp_path).model, model)
    write_model(tmp_path, replace(model, shots=(replace(model.shots[0], lens_id=2),)))
    with pytest.raises(InputError, match=r"camera 2 .*SIMPLE_DIVISION"):
        open_model(tmp_path)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_a_binary_file_of_the_wrong_length_is_refused(tmp_path, name):
    write_model(tmp_path, small_model())
    whole = (tmp_path / name).read_bytes()
    for data in [*(whole[:length] for length in range(len(whole))), whole + b"\0"]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(InputError, match=f"{name} is damaged"):
            open_model(tmp_path)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_a_false_count_allocates_nothing(tmp_path, name):
    write_model(tmp_path, small_model())
    (tmp_path / name).write_bytes(struct.pack("<Q", 900_000) + (tmp_path / name).read_bytes()[8:])
    tracemalloc.start()
    with pytest.raises(InputError, match="claims 900,000"):
        open_model(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


@pytest.mark.parametrize("limit", ["MAX_PHOTOS", "MAX_POINTS"])
@pytest.mark.parametrize(("write", "reader"), [(write_model, colmap_binary), (write_text_model, colmap_text)])
def test_limits(tmp_path, monkeypatch, write, reader, limit):
    write(tmp_path, small_model())
    monkeypatch.setattr(reader, limit, 2)
    with pytest.raises(InputError, match="over the limit of 2"):
        open_model(tmp_path)


@st.composite
def models(draw):
    def numbers(count, low=-1e9):
        return st.tuples(*[st.floats(low, 1e9)] * count)

    kind = draw(st.sampled_from([name for name, model in LENS_MODELS.items() if model.distort]))
    lens_id, side = draw(st.integers(0, 2**32 - 1)), st.integers(1, 20_000)
    lens = Lens(kind, draw(side), draw(side), draw(numbers(LENS_MODELS[kind].n_params, 0.01)))
    names = draw(st.lists(st.text("a1 ,#/é写", max_size=8), min_size=1, max_size=3, unique=True))
    shots = tuple(Shot(f"p{name}.jpg", lens_id, draw(numbers(4, 0.01)), draw(numbers(3))) for name in names)
    rows = draw(st.lists(st.tuples(*[st.floats()] * 3, *[st.integers(0, 255)] * 3), max_size=4))
    table = np.array(rows, float).reshape(-1, 6)
    return Model({lens_id: lens}, shots, table[:, :3], table[:, 3:].astype(np.uint8))


@settings(max_examples=60)
@given(models(), st.sampled_from(WRITERS))
def test_round_trip(model, write):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), model)
        assert_same_model(open_model(Path(folder)).model, model)


@settings(max_examples=200)
@given(
    st.sampled_from(WRITERS),
    st.integers(0, 2),
    st.integers(0, 400),
    st.sampled_from([0, 1, 4, 8, 1000]),
    st.binary(max_size=8) | st.text("-,.e# \n019", max_size=4).map(str.encode),
)
def test_a_mutated_file_is_usable_or_refused(write, which, at, length, patch):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), small_model())
        path = sorted(Path(folder).iterdir())[which]
        data = path.read_bytes()
        at %= len(data)
        path.write_bytes(data[:at] + patch + data[at + length :])
        try:
            model = open_model(Path(folder)).model
        except InputError as error:
            assert folder in str(error)
            return
    for shot in set(model.shots) - set(model.unsolved()):
        assert np.linalg.det(shot.world_to_camera[:3, :3]) == pytest.approx(1)
        assert min(model.lenses[shot.lens_id].focal) > 0

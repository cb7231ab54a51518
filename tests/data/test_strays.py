import json
from dataclasses import replace

import numpy as np
import pytest

from splat_densify.data.capture.model import Shot
from splat_densify.data.dataset import load_dataset
from splat_densify.data.posed import write_posed_model
from splat_densify.data.run_cameras import write_cameras
from splat_densify.data.run_record import held_out_names, split_mark, unseen_photos
from splat_densify.errors import InputError
from splat_densify.present.cameras import find_cameras
from tests.data.captures import PINHOLE, as_transforms, small_model, write_capture, write_text_model
from tests.splats.splat_samples import random_splats

NAMES = [f"{i:02}.png" for i in range(12)]
MODEL = small_model(NAMES, points=1000)


def with_shots(changes, model=MODEL):
    return replace(model, shots=tuple(replace(s, **changes.get(i, {})) for i, s in enumerate(model.shots)))


def names(dataset):
    return [camera.name for camera in dataset.cameras]


def assert_set_aside(dataset, lost):
    """The split is that of all twelve, so no photo that was trained on before is now held out."""
    assert names(dataset) == [name for name in NAMES if name not in lost]
    assert held_out_names(dataset) == [name for name in NAMES[::8] if name not in lost]
    assert [note for note in dataset.notes if "Set aside" in note and ", ".join(lost) in note]
    assert "Not in the model" not in "".join(dataset.notes)


def strayed(root, distance=5000, model=MODEL):
    far = {0: {"translation": (0, 0, distance)}, 5: {"translation": (3 * distance, 0, -distance)}}
    return write_capture(root, with_shots(far, model))


@pytest.mark.parametrize(("distance", "points"), [(40, 1000), (5000, 1000), (5000, 0)])
def test_strays_are_named_and_set_aside(tmp_path, distance, points):
    assert_set_aside(
        load_dataset(strayed(tmp_path, distance, small_model(NAMES, points=points))), ["00.png", "05.png"]
    )
    assert names(load_dataset(tmp_path, as_is=True)) == NAMES


def long_lens():
    lenses = MODEL.lenses | {2: replace(PINHOLE, params=(2000.0, 2000.0, 32.0, 24.0))}
    return with_shots({3: {"translation": (0, 0, 100), "lens_id": 2}}, replace(MODEL, lenses=lenses))


def second_site():
    shots = *MODEL.shots[:11], Shot(NAMES[11], 1, (1, 0, 0, 0), (-500, 0, 3))
    points = MODEL.points + np.where(np.arange(1000)[:, None] < 100, [500, 0, 0], 0)
    return replace(MODEL, shots=shots, points=points)


def walk_after_a_wait():
    places = [*(np.arange(10) / 1000), 0.05, 0.5]
    return with_shots(
        {i: {"translation": (x, 0, 4)} for i, x in enumerate(places)}, small_model(NAMES, points=0)
    )


@pytest.mark.parametrize("model", [long_lens, second_site, walk_after_a_wait])
def test_a_sound_far_camera_stays(tmp_path, model):
    assert names(load_dataset(write_capture(tmp_path, model()))) == NAMES


def test_a_mark_holds_with_and_without_the_strays(tmp_path):
    whole, tidy = load_dataset(strayed(tmp_path), as_is=True, test_every=3), load_dataset(tmp_path)
    assert unseen_photos(replace(random_splats(10), split=split_mark(whole)), tidy) == set(NAMES[::3])
    assert unseen_photos(replace(random_splats(10), split=split_mark(tidy)), whole) == {"08.png"}


def test_the_strays_of_an_earlier_run_do_not_steer_its_film(tmp_path, caplog):
    write_cameras(tmp_path, load_dataset(strayed(tmp_path), as_is=True).cameras, np.zeros(3))
    splats = random_splats(10)
    assert len(find_cameras(tmp_path / "splats.ply", splats)) == 10 and "00.png, 05.png" in caplog.text


@pytest.mark.parametrize(
    "spelling", ["nan", "-nan(ind)", "nan(snan)", "-1.#IND00", "1.#QNAN", "1.#INF", "-inf"]
)
def test_records_without_numbers_are_set_aside(tmp_path, spelling):
    lost = replace(PINHOLE, params=(np.nan, np.nan, 32.0, 24.0))
    model = with_shots({2: {"lens_id": 2}, 7: {"translation": (np.nan, 0, 0)}})
    points = np.vstack([[np.nan, 0, 0], MODEL.points[1:]])
    model = replace(model, lenses=MODEL.lenses | {2: lost, 3: lost}, points=points)
    write_capture(tmp_path, model, sparse="binary")
    write_text_model(tmp_path / "sparse/0", model, lambda text: text.replace("nan", spelling))
    (tmp_path / "images/07.png").unlink()  # its photo is not missed
    for dataset in load_dataset(tmp_path), load_dataset(tmp_path, model=tmp_path / "binary"):
        assert_set_aside(dataset, ["02.png", "07.png"])
        assert len(dataset.points) == 999


@pytest.mark.parametrize(
    "change",
    [{"transform_matrix": [[-np.inf] * 4] * 4}, {"transform_matrix": [[None] * 4] * 4}, {"fl_x": np.nan}],
)
def test_frames_without_numbers_are_set_aside(tmp_path, change):
    root, contents = write_capture(tmp_path / "scene", MODEL, sparse="../unused"), as_transforms(MODEL)
    contents["frames"][0] |= change
    (root / "transforms.json").write_text(json.dumps(contents))
    assert_set_aside(dataset := load_dataset(root), ["00.png"])
    write_posed_model(tmp_path / "posed", dataset, {})
    assert_set_aside(load_dataset(root, model=tmp_path / "posed"), ["00.png"])


def test_a_model_that_is_half_unsolved_is_refused(tmp_path):
    write_capture(tmp_path, with_shots({i: {"quaternion": (np.nan,) * 4} for i in range(6)}))
    with pytest.raises(InputError, match=r"'00.png' has no usable pose.*leaves 6 of 12"):
        load_dataset(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["caliterra", "fern", "garden", "lund", "room", "skull", "toy"])
def test_real_scenes_need_no_repair(scenes, name):
    dataset = load_dataset(scenes / name)
    assert len(dataset.views) == len(dataset.model.shots)
    assert not any(view.inside or view.picture.profile for view in dataset.views)

from dataclasses import replace

import numpy as np
import pytest

from splat_densify.data.background import plain_background
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.dataset import load_dataset
from tests.data.captures import noise, save, small_model, write_capture

SIZE = 160, 120
LENS = Lens("PINHOLE", *SIZE, (300.0, 300.0, 80.0, 60.0))
NAMES = [f"{i}.png" for i in range(6)]
Y, X = (np.indices(SIZE[::-1]) + 0.5) / np.array(SIZE[::-1])[:, None, None] * 2 - 1

FRAMES = {
    "pincushion": (abs(X) < 0.88 + 0.12 * Y**2) & (abs(Y) < 0.9 + 0.1 * X**2),
    "barrel": X**4 + Y**4 < 1.1,
    "letterbox": abs(Y) < 0.75,
    "upright video in a wide frame": abs(X) < 0.35,
    "padding on one side": Y < 0.94,
}


def lit(seed):
    return 70 + noise(seed, (20, 15)).repeat(8, 0).repeat(8, 1) // 2


def capture(root, shown, model=None, **options):
    """Photo i is black outside `shown(i)`."""
    write_capture(root, model or small_model(NAMES, LENS, points=2000))
    for i, name in enumerate(NAMES):
        save(root / "images" / name, (lit(i) * shown(i)[..., None]).astype(np.uint8), **options)
    return root


@pytest.mark.parametrize("options", [{}, {"format": "JPEG", "quality": 85}], ids=["PNG", "JPEG"])
@pytest.mark.parametrize("kind", FRAMES)
def test_a_rim_does_not_count(tmp_path, kind, options):
    dataset = load_dataset(capture(tmp_path, lambda _: FRAMES[kind], **options))
    valid = dataset.photo(1).valid
    assert not valid[~FRAMES[kind]].any() and valid[FRAMES[kind]].mean() > 0.88
    assert "black rim" in "".join(dataset.notes) and plain_background(dataset) is None
    assert load_dataset(tmp_path, as_is=True).photo(1).valid is None


@pytest.mark.parametrize("size", [80, 50, 20])
def test_no_black_leaks_into_a_smaller_photo(tmp_path, size):
    write_capture(
        tmp_path, small_model(NAMES, replace(LENS, model="SIMPLE_RADIAL", params=(300, 80, 60, 0.2)))
    )
    for name in NAMES:
        save(
            tmp_path / "images" / name,
            200 * FRAMES["pincushion"].astype(np.uint8),
            format="JPEG",
            quality=100,
        )
    photo = load_dataset(tmp_path, max_size=size).photo(1)
    assert photo.valid.mean() > 0.5 and abs(photo.rgb[photo.valid].astype(int) - 200).max() <= 6


def test_a_rim_joins_a_mask_and_takes_a_caption_along(tmp_path):
    caption = (abs(Y - 0.88) < 0.04) & (abs(X) < 0.3)
    capture(tmp_path, lambda _: FRAMES["letterbox"] | caption)
    save(tmp_path / "masks/1.png", 255 * (X > 0)[::2, ::2].astype(np.uint8))
    valid = load_dataset(tmp_path, masks=tmp_path / "masks").photo(1).valid
    assert not valid[(X < 0) | ~FRAMES["letterbox"]].any() and valid[(X > 0.1) & (abs(Y) < 0.7)].all()


@pytest.mark.parametrize("lens_ids", [(1, 1, 1, 2, 2, 2), range(6)], ids=["two cameras", "a lens each"])
def test_each_camera_has_its_own_rim(tmp_path, lens_ids):
    model = small_model(NAMES, LENS)
    lenses = {i: replace(LENS, params=(300.0 + i, 300.0, 80.0, 60.0)) for i in lens_ids}
    shots = tuple(replace(shot, lens_id=i) for shot, i in zip(model.shots, lens_ids, strict=True))
    heights = [0.8, 0.8, 0.8, 1, 1, 1] if len(lenses) == 2 else [0.8, 0.82, 0.83] * 2
    dataset = load_dataset(
        capture(tmp_path, lambda i: abs(Y) < heights[i], replace(model, lenses=lenses, shots=shots))
    )
    for i, height in enumerate(heights):
        valid = dataset.photo(i).valid
        assert valid is None if height == 1 else not valid[abs(Y) > height].any()


DARK_SCENES = {
    "a large subject that moves": lambda i: np.hypot(X - 0.3 * np.cos(i), Y - 0.3 * np.sin(i)) < 0.8,
    "a ball that keeps its outline": lambda _: np.hypot(X * 4 / 3, Y) < 0.8,
    "land under a black sky": lambda _: Y > -0.5,
    "the fall-off of a flash": lambda _: (1.1 - np.hypot(X, Y)).clip(0, 1),
    "nothing but black": lambda _: 0 * X,
}


@pytest.mark.parametrize("points", [0, 2000])
@pytest.mark.parametrize("kind", DARK_SCENES)
def test_a_dark_scene_has_no_rim(tmp_path, kind, points):
    dataset = load_dataset(capture(tmp_path, DARK_SCENES[kind], small_model(NAMES, LENS, points)))
    assert dataset.photo(1).valid is None


def test_a_tall_vase_is_told_from_a_round_picture_by_its_points(tmp_path):
    model = small_model(NAMES, LENS)
    shots = tuple(replace(shot, translation=(0.0, 0.0, 4.0)) for shot in model.shots)
    for reach, has_rim in (0.25, False), (1, True):
        scene = replace(model, shots=shots, points=reach * model.points)
        dataset = load_dataset(capture(tmp_path, lambda _: abs(X) < 0.5 - 0.3 * Y**2, scene))
        assert (dataset.photo(1).valid is not None) == has_rim

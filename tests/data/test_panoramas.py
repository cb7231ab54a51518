import json
import re
from dataclasses import replace

import numpy as np
import pycolmap
import pytest
from scipy.spatial.transform import Rotation

from splat_densify.cli.main import main
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.posed import write_posed_model
from splat_densify.errors import InputError
from splat_densify.present.camera_path import tour
from tests.data.captures import NAMES, PINHOLE, noise, save, small_model, write_capture, write_text_model

SIZE = (256, 128)


def sky(rays):
    """A colour for each direction in the world, smooth across the seam and the poles."""
    return 128 + 120 * np.sin(3 * rays / np.linalg.norm(rays, axis=-1, keepdims=True) + [0, 1, 2])


def colmaps_rays(size):
    pixels = np.stack(np.meshgrid(*(np.arange(side) + 0.5 for side in size)), -1)
    camera = pycolmap.Camera(model="EQUIRECTANGULAR", width=size[0], height=size[1], params=size)
    return camera.cam_ray_from_img(pixels.reshape(-1, 2)).reshape(*size[::-1], 3)


def world_rays(camera):
    pixels = np.stack(np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5, [1]), -1)
    return pixels[:, :, 0] @ np.linalg.inv(camera.K).T @ camera.world_to_camera[:3, :3]


def write_panoramas(root, size=SIZE):
    model = small_model(lens=Lens.panorama(*size))
    write_model(root / "sparse/0", model)
    for shot in model.shots:
        colors = sky(colmaps_rays(size) @ shot.world_to_camera[:3, :3])
        save(root / "images" / shot.name, colors.round().astype(np.uint8))
    return model


@pytest.mark.parametrize(
    ("size", "max_size", "side"), [(SIZE, None, 64), (SIZE, 25, 25), ((258, 145), None, 64)]
)
def test_six_views_show_the_sphere_where_colmap_has_it(tmp_path, size, max_size, side):
    model = write_panoramas(tmp_path, size)
    dataset = load_dataset(tmp_path, DatasetOptions(max_size=max_size))
    assert [dataset.cameras[index].name for index in dataset.test] == [
        f"{face}/a.png" for face in ("back", "down", "front", "left", "right", "up")
    ]
    assert len(dataset.train) == 12 and "Cut 3 panoramas into 18 flat views." in dataset.notes
    cameras = [dataset.cameras[index] for index in dataset.test]
    np.testing.assert_allclose(sum(camera.world_to_camera[2, :3] for camera in cameras), 0, atol=1e-12)
    for index, camera in zip(dataset.test, cameras, strict=True):
        assert (camera.width, camera.height, camera.K[0, 0]) == (side, side, side / 2)
        np.testing.assert_allclose(camera.center, np.linalg.inv(model.shots[0].world_to_camera)[:3, 3])
        error = dataset.photo(index).rgb - sky(world_rays(camera))
        assert np.abs(error).mean() < 0.5 and np.abs(error).max() < 3


@pytest.mark.parametrize(
    "settings",
    [
        {"camera_model": "EQUIRECTANGULAR", "fl_x": 128, "fl_y": 128, "cx": 128, "cy": 64},
        {"camera_model": "equirectangular"},
        {"latlong": True, "camera_angle_x": 1.0},
    ],
)
def test_a_transforms_file_gives_the_same_views(tmp_path, settings):
    frames = [
        {
            "file_path": f"images/{shot.name}",
            "transform_matrix": (np.linalg.inv(shot.world_to_camera) * [1, -1, -1, 1]).tolist(),
        }
        for shot in write_panoramas(tmp_path).shots
    ]
    file = tmp_path / "transforms.json"
    file.write_text(json.dumps({"frames": frames, "test_filenames": ["images/b.png"], **settings}))
    ours, colmaps = load_dataset(file), load_dataset(tmp_path)
    assert [ours.cameras[index].name[-5:] for index in ours.test] == ["b.png"] * 6
    for a, b in zip(ours.cameras, colmaps.cameras, strict=True):
        np.testing.assert_allclose(a.K @ a.world_to_camera[:3], b.K @ b.world_to_camera[:3], atol=1e-9)
    np.testing.assert_array_equal(ours.photo(0).rgb, colmaps.photo(0).rgb)


def test_masks_are_cut_too_and_a_hidden_view_is_dropped(tmp_path, capsys):
    model = write_panoramas(tmp_path)
    rays = colmaps_rays(SIZE)
    for name in NAMES:
        save(tmp_path / f"masks/{name}.png", rays[..., 1] < 0.5)  # hides all from 30 degrees down
        save(tmp_path / f"subject/{name}.png", rays[..., 0] > 0)
    options = DatasetOptions(max_size=32, masks=tmp_path / "masks", importance=tmp_path / "subject")
    dataset = load_dataset(tmp_path, options)
    assert "Cut 3 panoramas into 15 flat views. Masks hide 3 more." in dataset.notes
    for index in dataset.test:
        own = world_rays(dataset.cameras[index]) @ model.shots[0].world_to_camera[:3, :3].T
        x, y, _ = np.moveaxis(own / np.linalg.norm(own, axis=-1, keepdims=True), -1, 0)
        photo = dataset.photo(index)
        valid = np.ones_like(y, bool) if photo.valid is None else photo.valid
        assert valid[y < 0.45].all() and not valid[y > 0.5].any()
        assert np.abs(photo.rgb - sky(world_rays(dataset.cameras[index])))[valid].mean() < 1
        assert (photo.importance[x > 0.06] == 255).all() and not photo.importance[x < -0.06].any()
    assert main(["inspect", str(tmp_path), "--masks", str(tmp_path / "masks")]) == 0
    assert re.search(r"photos +3 in.*training +10 views", capsys.readouterr().out, re.DOTALL)


def test_panoramas_and_flat_photos_share_a_text_model(tmp_path):
    model = write_panoramas(tmp_path)
    shots = *model.shots, replace(model.shots[0], name="flat.png", lens_id=2)
    save(tmp_path / "images/flat.png", noise())
    write_text_model(tmp_path / "text", replace(model, lenses=model.lenses | {2: PINHOLE}, shots=shots))
    dataset = load_dataset(tmp_path, DatasetOptions(model=tmp_path / "text", test_every=3))
    assert sorted(dataset.views[index].picture.path.name for index in dataset.test) == ["a.png"] * 6 + [
        "flat.png"
    ]


def test_refined_views_give_their_panorama_its_pose(tmp_path):
    write_panoramas(tmp_path / "scene")
    dataset, motion = load_dataset(tmp_path / "scene"), np.eye(4)
    motion[:3] = np.column_stack([Rotation.from_rotvec([0.1, -0.2, 0.05]).as_matrix(), [0.3, 0.1, -0.2]])
    moved = {index: dataset.cameras[index].world_to_camera @ motion for index in dataset.train}
    write_posed_model(tmp_path / "posed", dataset, moved)
    posed = load_dataset(tmp_path / "scene", DatasetOptions(model=tmp_path / "posed"))
    for index, (old, new) in enumerate(zip(dataset.cameras, posed.cameras, strict=True)):
        np.testing.assert_allclose(new.world_to_camera, moved.get(index, old.world_to_camera), atol=1e-12)


def test_a_film_looks_to_the_front_all_the_way(tmp_path):
    shot = write_panoramas(tmp_path).shots[0]
    path = tour(load_dataset(tmp_path).cameras, np.zeros(3), 1.0, 10)
    np.testing.assert_allclose(path.rotations, [shot.world_to_camera[:3, :3]] * 10, atol=1e-9)


def test_views_that_colmap_cut_get_a_warning_about_their_scores(tmp_path):
    write_capture(tmp_path, small_model([f"pano_camera{i}/a.png" for i in range(3)]))
    assert "cut from panoramas" in load_dataset(tmp_path).notes[0]


def test_parameters_that_are_not_the_size_are_refused(tmp_path):
    write_model(tmp_path, small_model(lens=Lens("EQUIRECTANGULAR", 64, 32, (128, 32))))
    with pytest.raises(InputError, match="camera 1 needs its size as its parameters"):
        load_dataset(tmp_path)

import numpy as np
import pytest

from splat_densify.data.dataset import load_dataset
from splat_densify.data.prepare.calibration import richer_lenses
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.prepare.pipeline import prepare
from tests.data.captures import save
from tests.prepare.room import position_error, view, walk

PLAIN, STRETCHED = (800, 800, 512, 384), (880, 800, 512, 384)
OFF_CENTRE, BOTH = (800, 800, 440, 350), (800, 880, 440, 350)


def misjudged(lenses, fisheye=False, photos=8):
    """A noisy model whose features were seen through `lenses`, but whose cameras are COLMAP's usual ones."""
    colmap = load_pycolmap()
    colmap.set_random_seed(0)
    random = np.random.default_rng(0)
    options = {"num_rigs": len(lenses), "num_frames_per_rig": photos, "num_points3D": 150}
    model = colmap.synthesize_dataset(colmap.SyntheticDatasetOptions(**options))
    for point in model.points3D.values():
        point.xyz = 2 * point.xyz
    for camera_id, lens in enumerate(lenses, 1):
        camera = model.camera(camera_id)
        camera.model = colmap.CameraModelId("OPENCV_FISHEYE" if fisheye else "OPENCV")
        camera.params = [*lens, 0, 0, 0, 0]
        for image in (image for image in model.images.values() if image.camera_id == camera_id):
            for feature in (feature for feature in image.points2D if feature.has_point3D()):
                feature.xy = image.project_point(model.point3D(feature.point3D_id).xyz) + random.normal(
                    0, 0.3, 2
                )
        camera.model = colmap.CameraModelId("RADIAL_FISHEYE" if fisheye else "SIMPLE_RADIAL")
        camera.params = [800, 512, 384, 0, 0][: 5 if fisheye else 4]
    return model


def intrinsics(camera):
    return camera.focal_length_x, camera.focal_length_y, camera.principal_point_x, camera.principal_point_y


@pytest.mark.parametrize(
    ("true", "fisheye", "findings"),
    [
        (STRETCHED, False, "are stretched in width by 10%."),
        (OFF_CENTRE, False, ") have their optical centre 8% off"),
        (BOTH, False, "in height by 10% and have their optical centre 8% off"),
        (STRETCHED, True, "are stretched in width by 10%."),
    ],
)
def test_only_the_freedoms_that_are_needed_are_given(true, fisheye, findings):
    (lens,) = richer_lenses(misjudged([true], fisheye), threads=1)
    assert intrinsics(lens.camera) == pytest.approx(true, abs=6)
    assert findings in lens.note("a.jpg") and ("FISHEYE" in lens.camera.model_name) == fisheye


@pytest.mark.parametrize(("true", "photos"), [(PLAIN, 8), ((808, 800, 520, 380), 8), (BOTH, 4)])
def test_a_slight_fault_or_few_photos_keep_the_usual_lens(true, photos):
    assert richer_lenses(misjudged([true], photos=photos), threads=1) == []


def test_each_camera_is_judged_by_itself():
    (lens,) = richer_lenses(misjudged([PLAIN, STRETCHED]), threads=1)
    assert (lens.camera.camera_id, lens.is_stretched, lens.is_off_centre) == (2, True, False)


@pytest.mark.slow
def test_cropped_photos_give_true_poses(tmp_path):
    cameras = [(eye, 2 * yaw) for eye, yaw in walk(8)]
    for i, camera in enumerate(cameras):
        save(tmp_path / f"in/{i}.png", view(*camera, size=(400, 300), focal=0.6).crop((80, 0, 400, 300)))
    prepared = prepare(tmp_path / "in", tmp_path / "out")
    dataset = load_dataset(tmp_path / "out")
    assert "optical centre" in prepared.notes[0] and "stretched" not in prepared.notes[0]
    assert dataset.cameras[0].K[:2].ravel() == pytest.approx([240, 0, 120, 0, 240, 150], abs=3)
    assert position_error(dataset, [eye for eye, _ in cameras]) < 0.005

import numpy as np
import pytest
from PIL import Image

from splat_densify.data.capture.lenses import LENS_MODELS, Lens
from splat_densify.data.capture.undistortion import coverage, intrinsics, resample
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from tests.data.captures import save, small_model, write_capture
from tests.data.oracle import pycolmap

SUPPORTED = [name for name, model in LENS_MODELS.items() if model.distort]


def example(name):
    """An off-centre lens whose coefficients all differ, so that no two can be confused."""
    model = LENS_MODELS[name]
    coefficients = (-0.11, 0.04, 0.013, -0.021, 0.017, 0.03, -0.012, 0.009, 0.015, -0.008, -0.019, 0.006)
    rest = (0.9,) if name == "FOV" else coefficients[: model.n_params - model.n_focals - 2]
    return Lens(name, 120, 90, (*(100.0, 104.0)[: model.n_focals], 57.5, 47.0, *rest))


def twin(lens):
    return pycolmap.Camera(model=lens.model, width=lens.width, height=lens.height, params=lens.params)


def pixel_centres(width, height):
    return np.stack(np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5), axis=-1)


def rays_of(K, width, height):
    return (pixel_centres(width, height) - K[:2, 2]) / K.diagonal()[:2]


def world(rays):
    """A colour for every ray, steep enough that a tenth of a pixel shows."""
    x, y = np.moveaxis(rays, -1, 0)
    return 128 + 100 * np.stack([np.sin(14 * x), np.sin(14 * y), np.sin(9 * (x + y))], axis=-1)


@pytest.mark.parametrize("name", LENS_MODELS)
def test_the_table_is_colmaps(name):
    camera = pycolmap.Camera.create_from_model_id(1, pycolmap.CameraModelId(LENS_MODELS[name].id), 9.0, 8, 8)
    assert (camera.model.name, len(camera.params)) == (name, LENS_MODELS[name].n_params)


@pytest.mark.parametrize(
    "lens", [*map(example, SUPPORTED), Lens("FOV", 9, 9, (9, 9, 4, 4, 0))], ids=lambda lens: lens.model
)
def test_projection_matches_pycolmap(lens):
    rays = np.random.default_rng(0).uniform(-1.2, 1.2, (200, 3))
    rays[0], rays[:, 2] = 0, 1
    ours = np.stack(lens.project(rays[:, 0], rays[:, 1]), axis=-1)
    np.testing.assert_allclose(ours, twin(lens).img_from_cam(rays), atol=1e-8)


@pytest.mark.parametrize("max_size", [None, 47])
@pytest.mark.parametrize("name", SUPPORTED)
def test_each_pixel_shows_the_ray_that_its_camera_says(tmp_path, name, max_size):
    lens = example(name)
    write_capture(tmp_path, small_model(["a.png"], lens))
    rays = twin(lens).cam_from_img(pixel_centres(120, 90).reshape(-1, 2)).reshape(90, 120, 2)
    save(tmp_path / "images/a.png", world(rays).round().astype(np.uint8))
    dataset = load_dataset(tmp_path, DatasetOptions(max_size=max_size))
    camera, photo = dataset.cameras[0], dataset.photo(0)
    error = (photo.rgb - world(rays_of(camera.K, camera.width, camera.height)))[3:-3, 3:-3]
    assert camera.width == (max_size or 120)
    assert photo.valid is None
    assert np.abs(error).mean() < 0.6  # a shift of a tenth of a source pixel gives 0.9
    assert abs(error.mean()) < 0.1


def test_mild_pincushion_is_cropped_just_enough():
    lens = Lens("SIMPLE_RADIAL", 120, 90, (100, 60, 45, 0.1))
    focal = intrinsics(lens, (120, 90))[0, 0]
    assert coverage(lens, (120, 90)) is None
    assert 119.8 < lens.project(np.array(60 / focal), np.array(45 / focal))[0] <= 120


def test_pixels_outside_the_photo_are_not_valid(tmp_path):
    lens = Lens("SIMPLE_RADIAL", 64, 48, (50, 32, 24, 0.8))
    dataset = load_dataset(write_capture(tmp_path, small_model(lens=lens)))
    rays = np.dstack([rays_of(dataset.cameras[0].K, 64, 48), np.ones((48, 64))])
    landing = twin(lens).img_from_cam(rays.reshape(-1, 3)).reshape(48, 64, 2)
    photo = dataset.photo(0)
    np.testing.assert_array_equal(photo.valid, ((landing >= 0) & (landing <= (64, 48))).all(axis=-1))
    assert 0.5 < photo.valid.mean() < 0.9
    assert not photo.rgb[~photo.valid].any()


def test_a_polynomial_that_folds_back_is_not_trusted_beyond_the_fold():
    lens = Lens("SIMPLE_RADIAL", 64, 48, (40, 32, 24, -0.6))
    radius = np.linalg.norm(rays_of(intrinsics(lens, (64, 48)), 64, 48), axis=-1)
    fold, valid = (3 * 0.6) ** -0.5, coverage(lens, (64, 48))
    assert valid[radius < fold - 0.01].all()
    assert not valid[radius > fold + 0.01].any()


def test_an_absurd_lens_is_refused(tmp_path):
    write_capture(tmp_path, small_model(["a.png"], Lens("SIMPLE_RADIAL", 64, 48, (50, 32, 24, 1e6))))
    with pytest.raises(InputError, match=r"Almost nothing of .*a.png"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("k", [0, 0.03])
def test_downscaling_keeps_what_fits_and_removes_what_would_alias(k):
    lens = Lens("SIMPLE_RADIAL", 400, 40, (400, 200, 20, k))

    def contrast(cycles_per_output_pixel):
        wave = 128 + 100 * np.sin(2 * np.pi * cycles_per_output_pixel * np.arange(400) / 4)
        stripes = Image.fromarray(np.tile(wave.round().astype(np.uint8), (40, 1)))
        return resample(stripes, lens, (100, 10))[5, 10:90].std() / wave.std()

    assert contrast(0.3) > 0.95  # bilinear interpolation at the output size would keep about 0.75
    assert contrast(0.8) < 0.03

"""Maps in another unit, of another kind or for other photos."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import EXACT_DEPTH
from splat_densify.data.depth import find_maps, fit_line, fit_unit
from splat_densify.data.depth.maps import rays
from splat_densify.errors import InputError
from splat_densify.train.depth_use import choose_depth
from tests.depth.variants import as_a_network, with_maps, write_maps


def use_of(dataset, choice="auto", kind=None):
    return choose_depth(str(choice), kind, dataset, torch.device("cpu"))


@pytest.fixture
def maps(demo, tmp_path):
    return lambda *how, **more: write_maps(demo.root / EXACT_DEPTH, tmp_path / "maps", *how, **more)


@pytest.mark.parametrize("points", [None, 0])
@pytest.mark.parametrize(("factor", "tolerance"), [(1000, 1e-9), (0.37, 0.01)])
def test_the_unit_is_found_with_or_without_points(demo, maps, points, factor, tolerance):
    dataset = replace(demo, points=demo.points[:points])
    fitted = fit_unit(dataset, find_maps(dataset, maps(lambda depth: depth * factor)))
    assert fitted.scale * factor == pytest.approx(1, rel=tolerance)
    assert (len(fitted.files), fitted.along_rays) == (16, False)


def test_distances_from_the_camera_are_recognised(demo, maps):
    x, y = rays(demo.cameras[0])
    use = use_of(demo, maps(lambda depth: depth * np.sqrt(x * x + y * y + 1)))
    assert (use.kind, use.along_rays) == ("metric", True)
    exact = find_maps(demo, demo.root / EXACT_DEPTH)
    np.testing.assert_allclose(use.maps(demo).read(demo, 1), exact.read(demo, 1), rtol=1e-5)


@pytest.mark.parametrize("inverse", [True, False])
def test_a_line_is_found_among_hidden_points(inverse):
    depths = np.linspace(1, 5, 100)
    values = 30 * (1 / depths if inverse else depths) + 7
    line = fit_line(values, depths * np.tile([1, 1.4, 2, 1, 3], 20), inverse)
    np.testing.assert_allclose(line.depth(values), depths, rtol=1e-6)
    assert not line.depth(np.array([0, 2 * values.max()])).any()
    assert fit_line(np.ones(100), depths, inverse) is None


@pytest.mark.slow
@pytest.mark.parametrize("change", [as_a_network(), np.sqrt])
def test_maps_that_are_no_measurements_get_a_scale_and_shift_each(demo, maps, change):
    folder = maps(change)
    use, exact = use_of(demo, folder), find_maps(demo, demo.root / EXACT_DEPTH)
    fitted, true = (
        np.stack([m.read(demo, i) for i in use.maps(demo).files]) for m in (use.maps(demo), exact)
    )
    assert use.kind == "relative" and len(fitted) >= 12
    assert np.median(abs(fitted[true > 0] / true[true > 0] - 1)) < 0.05
    with pytest.raises(InputError, match="--depth-kind relative"):
        use_of(demo, folder, "metric")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"shift": 1}, "other photos"),
        ({"shift": 5}, "other photos"),
        ({"change": np.flipud}, "other photos"),
        ({"change": np.zeros_like}, "empty"),
        ({"change": lambda depth: depth.ravel()}, "not one number"),
    ],
)
def test_wrong_maps_are_refused_if_asked_for_and_else_left_out(demo, tmp_path, how, cause):
    dataset = load_dataset(with_maps(demo, tmp_path / "scene", **how))
    use = use_of(dataset)
    assert use.kind is None and cause in use.note
    with pytest.raises(InputError, match=cause):
        use_of(dataset, dataset.root / "depth")


def test_single_bad_maps_are_named_and_left_out(demo, maps):
    folder = maps()
    np.save(folder / "view_003.npy", np.load(folder / "view_003.npy") * 2)
    (folder / "view_005.npy").write_bytes(b"cut off")
    (folder / "view_006.npy").unlink()
    use = use_of(demo, folder)
    assert use.left_out == ("view_003.png", "view_005.png") and "view_005.png" in use.note
    assert use.maps(demo).files.keys() == set(demo.train) - {3, 5, 6}


def test_asking_for_maps_that_are_not_there_is_an_error(demo, tmp_path):
    for choice, kind, cause in (
        (tmp_path / "nowhere", None, "no such folder"),
        (tmp_path, None, "view_000.png or view_000.npy"),
        ("auto", "relative", "Give their folder"),
    ):
        with pytest.raises(InputError, match=cause):
            use_of(demo, choice, kind)

"""A stride draws exactly some pixels of the whole picture, and a run ends on whole photos."""

from collections import Counter

import pytest
from torch.testing import assert_close

from splat_densify import Method
from splat_densify.method import Stride
from splat_densify.render import rasterization
from tests.densify.hosts import cameras, make_model


@pytest.mark.parametrize("stride", [Stride(), *(Stride(2, x, y) for x in (0, 1) for y in (0, 1))], ids=str)
def test_a_strided_camera_draws_those_pixels_of_the_whole_picture(device, stride):
    params, _ = make_model(300, device)
    shapes = params["means"], params["quats"], params["scales"].exp(), params["opacities"].sigmoid()
    model, (viewmats, Ks) = (*shapes, params["sh0"][:, 0]), cameras(2, device)
    wanted = rasterization(*model, viewmats, Ks, 63, 47)[0][:, stride.rows, stride.columns]
    height, width = wanted.shape[1:3]
    drawn = rasterization(*model, viewmats, stride.intrinsics(Ks), width, height, eps2d=stride.blur())[0]
    assert wanted.abs().max() > 0.5
    assert_close(drawn, wanted, atol=1e-4, rtol=0)


def test_the_schedule_takes_each_pixel_of_a_block_and_ends_on_whole_photos():
    strides = list(map(Method(1000, tuning={"strided_until": 0.8}).stride, range(1000)))
    assert set(strides[800:]) == {Stride()}
    counts = Counter(strides[:800:4])  # as one photo of four would meet them
    assert set(counts) == {Stride(2, x, y) for x in (0, 1) for y in (0, 1)}
    assert min(counts.values()) > 30

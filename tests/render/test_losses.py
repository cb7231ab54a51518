import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from splat_densify.kernels.threads import reserve_cores
from splat_densify.render import photometric_loss, psnr, ssim


def pictures(height, width, seed=0):
    generator = torch.Generator().manual_seed(seed)
    photo = torch.randint(256, (height, width, 3), generator=generator, dtype=torch.uint8)
    render = photo / 255 + 0.2 * torch.randn(height, width, 3, generator=generator)
    return render, photo, torch.rand(height, width, generator=generator) > 0.3


def loss_and_gradient(render, *args, factor=1.0):
    render = render.clone().requires_grad_()
    loss = photometric_loss(render, *args)
    (factor * loss).backward()
    return loss.detach(), render.grad


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ssim_follows_its_definition(dtype, device):
    render, photo, _ = pictures(30, 41)
    x, y = render.double().numpy(), photo.numpy() / 255

    def mean(image):
        return gaussian_filter(image, (1.5, 1.5, 0), mode="constant", radius=(5, 5, 0))

    light = (2 * mean(x) * mean(y) + 1e-4) / (mean(x) ** 2 + mean(y) ** 2 + 1e-4)
    variances = mean(x * x) - mean(x) ** 2 + mean(y * y) - mean(y) ** 2
    structure = (2 * (mean(x * y) - mean(x) * mean(y)) + 9e-4) / (variances + 9e-4)
    actual = ssim(render.to(device, dtype), photo.to(device))
    assert actual.item() == pytest.approx(np.mean(light * structure), abs=1e-4)


@given(st.integers(1, 210), st.integers(1, 40), st.booleans(), st.booleans(), st.sampled_from([1.0, -3.0]))
def test_the_fused_loss_matches_plain_torch(height, width, masked, eight_bit, factor):
    render, photo, valid = pictures(height, width)
    args = photo if eight_bit else photo / 255, valid if masked else None, 0.3
    loss, gradient = loss_and_gradient(render, *args, factor=factor)
    true_loss, true_gradient = loss_and_gradient(render.double(), *args, factor=factor)
    assert loss.item() == pytest.approx(true_loss.item(), abs=1e-5)
    torch.testing.assert_close(gradient.double(), true_gradient, rtol=1e-3, atol=1e-4 / (height * width))


def test_masks_and_slopes_reach_across_the_seams_between_patches():
    render, *args = *pictures(101, 175), 0.3, 0.4
    found, expected = (loss_and_gradient(render.to(dtype), *args) for dtype in (torch.float32, torch.float64))
    assert found[0].item() == pytest.approx(expected[0].item(), abs=1e-5)
    torch.testing.assert_close(found[1].double(), expected[1], rtol=1e-3, atol=1e-4 / (101 * 175))


def test_pixels_that_are_not_valid_have_no_effect(device):
    render, photo, valid = (x.to(device) for x in pictures(20, 20))
    other = torch.where(valid[..., None], photo, 255 - photo)
    for measure in photometric_loss, ssim, psnr:
        assert measure(render, photo, valid) == measure(render + ~valid[..., None], other, valid)
    assert not loss_and_gradient(render, photo, valid)[1][~valid].any()


def test_psnr():
    photo = torch.full((4, 5, 3), 51, dtype=torch.uint8)
    assert psnr(torch.full((4, 5, 3), 0.3), photo).item() == pytest.approx(20, abs=1e-4)
    assert psnr(photo / 255, photo).item() == pytest.approx(100)


def test_a_nan_in_the_render_reaches_the_loss():
    render, photo, _ = pictures(20, 20)
    render[3, 4, 1] = torch.nan
    assert photometric_loss(render, photo).isnan()


def test_the_thread_count_changes_no_bit():
    results = []
    for threads in 1, 2, 5:
        with reserve_cores(threads):
            results.append(loss_and_gradient(*pictures(230, 50)))
    assert all(loss == results[0][0] and gradient.equal(results[0][1]) for loss, gradient in results)


def test_shapes_that_differ_are_refused():
    render, photo, valid = pictures(8, 9)
    with pytest.raises(ValueError, match=r"\[8, 9, 3\] and \[7, 9, 3\]"):
        photometric_loss(render, photo[1:])
    with pytest.raises(ValueError, match="valid must be bool"):
        photometric_loss(render, photo, valid[1:])

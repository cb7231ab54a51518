import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from splat_densify.render import blend_weights, rasterization
from tests.render import reference
from tests.render.reference import assert_close, leaves, scene


def by_gaussian(values, info, count):
    """[C, N, ...] from packed or unpacked values."""
    if info["gaussian_ids"] is None:
        return values
    dense = values.new_zeros(info["n_cameras"], count, *values.shape[1:])
    return dense.index_put((info["camera_ids"], info["gaussian_ids"]), values)


def compare(arguments, packed=False, tolerance=2e-4, **options):
    """Images, alphas, every gradient and absgrad, against float64."""
    ours, exact = leaves(arguments), leaves(arguments, torch.float64)
    images, alphas, info = rasterization(**ours, **options, packed=packed, absgrad=True)
    true_images, true_alphas, views = reference.render(**exact, **options)
    sure = ~torch.stack([view["unsure"] for view in views])[..., None]
    assert sure.sum() >= 0.7 * sure.numel() - 4
    assert_close(images * sure, true_images * sure, "images", tolerance)
    assert_close(alphas * sure, true_alphas * sure, "alphas", tolerance)

    generator = torch.Generator().manual_seed(1)
    d_images, d_alphas = (torch.randn(x.shape, generator=generator) * sure for x in (images, alphas))
    for tensor in info["means2d"], *(view["offsets"] for view in views):
        tensor.retain_grad()
    for color, alpha in (images, alphas), (true_images, true_alphas):
        ((color * d_images).sum() + (alpha * d_alphas).sum()).backward()
    for name, value in exact.items():
        if torch.is_tensor(value) and value.grad is not None:
            assert_close(ours[name].grad, value.grad, name, tolerance)
    by_pixel = torch.stack([view["offsets"].grad for view in views])
    count = len(ours["means"])
    assert_close(by_gaussian(info["means2d"].grad, info, count), by_pixel.sum((1, 2)), "means2d", tolerance)
    assert_close(
        by_gaussian(info["means2d"].absgrad, info, count), by_pixel.abs().sum((1, 2)), "abs", tolerance
    )
    return alphas


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 9, 70])
def test_plain_colours_of_any_width(channels, packed):
    arguments = scene(color_shape=(channels,)) | {
        "backgrounds": torch.linspace(0, 1, 2 * channels).view(2, -1)
    }
    assert compare(arguments, packed).mean() > 0.3


@pytest.mark.parametrize(("degree", "terms"), [(0, 1), (0, 16), (1, 4), (1, 16), (2, 9), (3, 16), (3, 25)])
def test_spherical_harmonics(degree, terms):
    compare(scene(color_shape=(terms, 3)), sh_degree=degree)


@pytest.mark.parametrize(("shape", "degree"), [((3,), None), ((9, 3), 2)])
def test_colours_for_each_camera(shape, degree):
    arguments = scene(color_shape=shape)
    arguments["colors"] = torch.stack([arguments["colors"], arguments["colors"].flip(0)])
    compare(arguments, packed=True, sh_degree=degree)


@pytest.mark.parametrize("rasterize_mode", ["classic", "antialiased"])
@pytest.mark.parametrize("render_mode", ["RGB", "D", "ED", "RGB+D", "RGB+ED"])
def test_modes(render_mode, rasterize_mode):
    arguments = scene(size=0.1) | {"backgrounds": torch.full((2, 3), 0.4)}
    compare(arguments, render_mode=render_mode, rasterize_mode=rasterize_mode, tolerance=5e-4)


def test_clipping_planes_and_blur():
    compare(scene(), near_plane=2.0, far_plane=3.5, eps2d=0.1)


def test_pixels_finish_behind_opaque_layers():
    arguments = scene(count=200, cameras=1, size=0.8)
    arguments["opacities"] = arguments["opacities"] * 0.2 + 0.8
    assert (compare(arguments) > 0.999).float().mean() > 0.9


def test_more_gaussians_than_one_task_holds():
    compare(scene(count=2100, width=20, height=12, size=0.02, color_shape=(4, 3)), sh_degree=1)


DEGENERATE = {
    "point": ("scales", [0.0, 0.0, 0.0]),
    "needle": ("scales", [3.0, 1e-6, 1e-6]),
    "disc": ("scales", [0.5, 0.5, 0.0]),
    "huge": ("scales", [200.0, 300.0, 100.0]),
    "opaque": ("opacities", 1.0),
    "clear": ("opacities", 0.0),
    "long quaternion": ("quats", [3e3, -1e3, 2e3, 0.0]),
    "far aside": ("means", [40.0, -3.0, 0.0]),
    "behind": ("means", [0.0, 0.0, -9.0]),
}


@settings(max_examples=60)
@given(
    count=st.integers(1, 50),
    cameras=st.integers(1, 3),
    width=st.integers(1, 70),
    height=st.integers(1, 70),
    seed=st.integers(0, 999),
    degree=st.integers(0, 3),
    packed=st.booleans(),
    oddities=st.lists(st.sampled_from(sorted(DEGENERATE)), max_size=8),
)
def test_any_size_and_degenerate_splats(count, cameras, width, height, seed, degree, packed, oddities):
    arguments = scene(count, cameras, width, height, (16, 3), seed)
    for index, oddity in enumerate(oddities):
        name, value = DEGENERATE[oddity]
        arguments[name][index // 2 % count] = torch.tensor(value)
    compare(arguments, packed, sh_degree=degree, near_plane=0.2, tolerance=3e-3)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("mode", ["classic", "antialiased"])
def test_a_needle_far_longer_than_the_picture(seed, mode):
    arguments = scene(5, 2, 35, 24, (16, 3), seed)
    arguments["scales"][0] = torch.tensor([30.0, 0.01, 0.02])
    compare(arguments, sh_degree=0, near_plane=0.2, rasterize_mode=mode, tolerance=1e-3)


def test_a_loss_on_the_conics_reaches_the_gaussians():
    ours, exact = leaves(scene(cameras=1)), leaves(scene(cameras=1), torch.float64)
    info = rasterization(**ours)[2]
    geometry = [exact[name] for name in ("means", "quats", "scales")]
    conics = reference.project(*geometry, exact["viewmats"][0], exact["Ks"][0], 45, 37, 0.3)[2]
    for values in info["conics"], conics[info["gaussian_ids"]]:
        (values + torch.tensor([1, 2, 3])).sin().sum().backward()
    for name in "means", "quats", "scales":
        assert_close(ours[name].grad, exact[name].grad, name)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("channels", [1, 2, 5])
def test_blend_weights(channels, packed):
    arguments = scene()
    views = reference.render(**leaves(arguments, torch.float64))[2]
    maps = torch.rand(2, 37, 45, channels) * ~torch.stack([view["unsure"] for view in views])[..., None]
    info = rasterization(**arguments, packed=packed)[2]
    expected = torch.einsum("chwn,chwd->nd", torch.stack([view["weights"] for view in views]), maps.double())
    assert_close(blend_weights(info, maps, 40), expected, "weights")

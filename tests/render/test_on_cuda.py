"""`rasterization` on CUDA tensors, against gsplat's own function and against the CPU."""

import gsplat
import pytest
import torch

from splat_densify.kernels.extension import gsplat_series
from splat_densify.render import losses, photometric_loss, rasterization
from splat_densify.render.choosing import RASTERIZER_SWITCH
from tests.render.reference import assert_close, scene

LEARNED = ("means", "quats", "scales", "opacities", "colors", "viewmats", "backgrounds")
SMALL_TILE = 8 if gsplat_series() < (1, 6) else 4


@pytest.fixture(autouse=True)
def gsplats_back_end(monkeypatch):
    """tests/fused has our own."""
    monkeypatch.setenv(RASTERIZER_SWITCH, "gsplat")


@pytest.fixture(params=["unpacked", "packed"])
def route(request):
    return {"packed": request.param == "packed"}


def rendered(function, arguments, device, pair=False, **options):
    """Image, alpha and the gradients of a fixed loss, on the CPU; and `info`."""
    arguments = {k: v.to(device, copy=True) if torch.is_tensor(v) else v for k, v in arguments.items()}
    learned = {name: arguments[name].requires_grad_() for name in LEARNED if name in arguments}
    if pair:
        arguments["colors"] = arguments["colors"][:, :1], arguments["colors"][:, 1:]
    image, alpha, info = function(**arguments, **options)
    (image.sin() * (1 + alpha)).sum().backward()
    results = {"image": image, "alpha": alpha} | {k: v.grad for k, v in learned.items() if v.grad is not None}
    return {name: values.detach().cpu() for name, values in results.items()}, info


def along_rigid_motions(gradient, viewmats):
    """The part of a gradient that turns and shifts the cameras. gsplat 1.6 takes them to be rigid."""
    motion = (gradient @ viewmats.mT)[:, :3]
    return torch.cat([motion[..., :3] - motion[..., :3].mT, motion[..., 3:]], -1)


@pytest.mark.parametrize(
    ("shape", "pair", "options"),
    [
        ((16, 3), True, {"sh_degree": 3, "absgrad": True}),
        ((16, 3), True, {"sh_degree": 0, "tile_size": SMALL_TILE, "eps2d": 0.1, "radius_clip": 3.0}),
        ((16, 3), False, {"sh_degree": 2, "render_mode": "RGB+ED", "rasterize_mode": "antialiased"}),
        ((5,), False, {"render_mode": "RGB+D"}),
        ((3,), False, {"render_mode": "D", "near_plane": 2.0, "far_plane": 4.0}),
    ],
    ids=str,
)
def test_every_route_gives_gsplats_answers(gpu, route, shape, pair, options):
    arguments = scene(color_shape=shape, seed=3)
    ours, info = rendered(rasterization, arguments, gpu, pair, **options, **route)
    theirs, true_info = rendered(gsplat.rasterization, arguments, gpu, **options, **route)
    assert ours.keys() == theirs.keys()
    if gsplat_series() >= (1, 6):
        for results in ours, theirs:
            results["viewmats"] = along_rigid_motions(results["viewmats"], arguments["viewmats"])
    for name, expected in theirs.items():
        assert_close(ours[name], expected, name, 1e-4)
    assert info.keys() == true_info.keys()
    for key in "radii", "opacities", "tiles_per_gauss", "isect_ids", "flatten_ids", "isect_offsets":
        seen = (
            torch.atleast_3d(info["radii"])[..., 0] > 0 if key == "opacities" and not route["packed"] else ...
        )
        assert torch.equal(info[key][seen], true_info[key][seen]), key
    assert hasattr(info["means2d"], "absgrad") == ("absgrad" in options)


@pytest.mark.parametrize("mode", ["RGB", "RGB+ED", "D"])
def test_backgrounds_work_packed_or_not(gpu, route, mode):
    arguments = scene(seed=3) | {"backgrounds": torch.linspace(0, 1, 6).view(2, 3)}
    ours, _ = rendered(rasterization, arguments, gpu, render_mode=mode, **route)
    theirs, _ = rendered(gsplat.rasterization, arguments, gpu, render_mode=mode, packed=False)
    assert ("backgrounds" in ours) == (mode != "D")
    for name, expected in theirs.items():
        assert_close(ours[name], expected, name, 1e-4)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", ["means", "quats", "scales", "opacities"])
def test_a_gaussian_that_is_not_finite_is_not_drawn(device, route, name, value):
    arguments = scene(color_shape=(4, 3), seed=3)
    sound = torch.arange(40) % 4 > 0
    without = {k: v[sound] if k in LEARNED[:5] else v for k, v in arguments.items()}
    arguments[name].view(40, -1)[~sound, -1] = value
    ours, _ = rendered(rasterization, arguments, device, True, sh_degree=1, **route)
    expected, _ = rendered(rasterization, without, device, True, sh_degree=1, **route)
    for key in "image", "alpha", "viewmats":
        assert_close(ours[key], expected[key], key, 1e-4)
    for key in LEARNED[:5]:
        assert_close(ours[key][sound], expected[key], key, 1e-4)
        assert not ours[key][~sound].any(), key


def test_gradients_stay_sparse_if_asked(gpu):
    arguments = scene(seed=3)
    ours, theirs = (
        rendered(f, arguments, gpu, sparse_grad=True)[0] for f in (rasterization, gsplat.rasterization)
    )
    assert ours["quats"].is_sparse
    for name, expected in theirs.items():
        assert_close(ours[name].to_dense(), expected.to_dense(), name, 1e-4)


def test_shapes_are_checked_before_a_kernel_trusts_them(gpu):
    arguments = {k: v.to(gpu) if torch.is_tensor(v) else v for k, v in scene(color_shape=(4, 3)).items()}
    sh0, shN = arguments.pop("colors").split([1, 3], 1)
    with pytest.raises(ValueError, match=r"shN must have shape \[40, K, 3\]"):
        rasterization(**arguments, colors=(sh0, shN[1:]), sh_degree=1, packed=False)
    with pytest.raises(ValueError, match="sh0 is on cpu"):
        rasterization(**arguments, colors=(sh0.cpu(), shN), sh_degree=1, packed=False)
    with pytest.raises(ValueError, match="photo is on cpu"):
        photometric_loss(torch.zeros(4, 4, 3, device=gpu), torch.zeros(4, 4, 3))


@pytest.mark.parametrize("layout", ["rows", "planes"])
def test_ssim_in_torch_keeps_float32_where_tf32_or_half_is_allowed(device, layout, monkeypatch):
    """A bright, nearly flat picture: its variances are a millionth of the means that they come from."""
    layouts = []

    def conv2d(planes, window, **options):
        layouts.append((planes.is_contiguous(), window.is_contiguous()))
        return torch.nn.functional.conv2d(planes, window, **options)

    monkeypatch.setattr(losses, "conv2d", conv2d)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    pictures = 0.9 + 0.01 * torch.rand(2, 64, 96, 3, generator=torch.Generator().manual_seed(0))
    if layout == "planes":
        pictures = pictures.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
    results = []
    for where, dtype in (device, torch.float32), ("cpu", torch.float64):
        render, photo = pictures.to(where, dtype)
        with torch.autocast(where):
            loss = losses.reference(render.requires_grad_(), photo, None, 1.0)
        results.append((loss.item(), torch.autograd.grad(loss, render)[0].cpu()))
    assert set(layouts) == {(True, True)}  # what keeps cuDNN, and so TF32, out of it
    assert results[0][0] == pytest.approx(results[1][0], abs=3e-4)
    assert_close(results[0][1], results[1][1], "gradient", 5e-3)

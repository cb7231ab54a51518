"""gsplat's own Python `rasterization` as the oracle, with its five CUDA ops replaced by plain torch."""

import inspect

import gsplat
import pytest
import torch
from gsplat.cuda import _torch_impl as plain

from splat_densify.blending import gsplat_blend_weights
from splat_densify.render import blend_weights, rasterization
from tests.render import reference
from tests.render.reference import assert_close, leaves, scene


def projection(means, covars, quats, scales, viewmats, Ks, width, height, *, packed, **options):
    covars, _ = plain._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    options = {key: options[key] for key in ("eps2d", "near_plane", "far_plane", "calc_compensations")}
    results = plain._fully_fused_projection(means, covars, viewmats, Ks, width, height, **options)
    if not packed:
        return results
    ids = (results[0] > 0).all(-1).nonzero(as_tuple=True)
    return torch.zeros_like(ids[0]), *ids, *(None if x is None else x[ids] for x in results)


def intersections(means2d, radii, depths, *tiling, packed, n_images, image_ids, **_):
    if not packed:
        return plain._isect_tiles(means2d, radii, depths, *tiling)
    own = (image_ids == torch.arange(n_images)[:, None])[..., None]
    counts, keys, ids = plain._isect_tiles(means2d * own, radii * own, depths * own[..., 0], *tiling)
    return counts.sum(0, dtype=torch.int32), keys, ids % len(depths)


def to_pixels(means2d, conics, colors, opacities, width, height, size, offsets, ids, backgrounds=None, **_):
    """The dense blend, tile by tile, of the splats that the lists name and in their order."""
    bounds = [*offsets.flatten().tolist(), len(ids)]
    flat = means2d.reshape(-1, 2), conics.reshape(-1, 3), opacities.reshape(-1)
    colors = torch.nn.functional.pad(colors.reshape(-1, colors.shape[-1]), (0, 1), value=1.0)
    cameras, down, across = offsets.shape
    tiles = []
    for tile in range(offsets.numel()):
        rows = ids[bounds[tile] : bounds[tile + 1]].long()
        centres, conic, opacity = (x[rows] for x in flat)
        corner = size * torch.tensor([tile % across, tile // across % down])
        weights = reference.blend(
            centres - corner, conic, opacity, torch.arange(len(rows)), True, size, size
        )[0]
        tiles.append(weights @ colors[rows])
    images = torch.stack(tiles).view(cameras, down, across, size, size, -1).transpose(2, 3)
    images = images.reshape(cameras, down * size, across * size, -1)[:, :height, :width]
    images, alphas = images[..., :-1], images[..., -1:]
    return images + (0 if backgrounds is None else (1 - alphas) * backgrounds[:, None, None]), alphas


@pytest.fixture(autouse=True)
def gsplat_without_cuda(monkeypatch):
    replacements = {
        "fully_fused_projection": projection,
        "spherical_harmonics": lambda degree, dirs, coeffs, masks: plain._spherical_harmonics(
            degree, dirs, coeffs
        ),
        "isect_tiles": intersections,
        "isect_offset_encode": plain._isect_offset_encode,
        "rasterize_to_pixels": to_pixels,
    }
    for name, function in replacements.items():
        monkeypatch.setattr(gsplat.rendering, name, function)
    monkeypatch.setattr(gsplat, "rasterize_to_pixels", to_pixels)


def test_the_signature_is_gsplats():
    ours, theirs = (inspect.signature(f).parameters for f in (rasterization, gsplat.rasterization))
    assert list(ours) == list(theirs)
    assert [name for name in ours if ours[name].default != theirs[name].default] == ["rolling_shutter"]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((16, 3), {"sh_degree": 3}),
        ((16, 3), {"sh_degree": 1, "render_mode": "RGB+ED", "rasterize_mode": "antialiased"}),
        ((5,), {"backgrounds": torch.linspace(0, 1, 10).view(2, 5), "render_mode": "RGB+D"}),
        ((3,), {"render_mode": "D", "near_plane": 2.0, "far_plane": 4.0}),
    ],
)
def test_images_gradients_and_info(shape, options, packed):
    arguments = scene(color_shape=shape, seed=3)
    ours, theirs = leaves(arguments), leaves(arguments)
    *images, info = rasterization(**ours, **options, packed=packed)
    *true_images, true_info = gsplat.rasterization(**theirs, **options, packed=packed)
    views = reference.render(**leaves(arguments, torch.float64), **options)[2]
    sure = ~torch.stack([view["unsure"] for view in views])[..., None]
    for image, true_image in zip(images, true_images, strict=True):
        assert_close(image * sure, true_image * sure, "image")
    for color, alpha in images, true_images:
        (color.sin() * alpha * sure).sum().backward()
    for name, value in theirs.items():
        if torch.is_tensor(value) and value.grad is not None:
            assert_close(ours[name].grad, value.grad, name, 1e-3)

    assert info.keys() == true_info.keys()
    for key, value in true_info.items():
        assert type(info[key]) is type(value), key
        if torch.is_tensor(value):
            assert info[key].dim() == value.dim(), key
    if not packed:
        seen = info["radii"][..., 0] > 0
        assert (info["radii"] <= true_info["radii"]).all()  # the torch twin leaves opacity out of the radii
        for key in "means2d", "depths", "conics", "opacities":
            assert_close(info[key][seen], true_info[key][seen], key)


@pytest.mark.parametrize("packed", [False, True])
def test_gsplats_blend_can_read_our_tile_lists(packed):
    """This is also how `blend_weights` works on CUDA."""
    info = rasterization(**leaves(scene(seed=3)), packed=packed)[2]
    maps = torch.linspace(0, 1, 2 * 37 * 45 * 2).view(2, 37, 45, 2)
    sums = gsplat_blend_weights(info, maps, 40)
    assert_close(blend_weights(info, maps, 40), sums, "weights")
    offsets = plain._isect_offset_encode(info["isect_ids"], 2, info["tile_width"], info["tile_height"])
    assert info["isect_offsets"].equal(offsets)
    assert info["isect_ids"].equal(info["isect_ids"].sort().values)
    assert (
        info["tiles_per_gauss"]
        .flatten()
        .equal(info["flatten_ids"].bincount(minlength=info["depths"].numel()).int())
    )

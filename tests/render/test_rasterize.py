import gsplat
import pytest
import torch

from splat_densify.kernels.threads import reserve_cores
from splat_densify.render import blend_weights, rasterization
from tests.render.reference import leaves, scene

PER_GAUSSIAN = "means", "quats", "scales", "opacities", "colors"


def results(arguments, **options):
    arguments = leaves(arguments)
    images, alphas, info = rasterization(**arguments, **options, absgrad=True)
    (images.square().sum() + alphas.sum()).backward()
    gradients = {name: arguments[name].grad for name in (*PER_GAUSSIAN, "viewmats")}
    return gradients | {"images": images, "alphas": alphas, "absgrad": info["means2d"].absgrad}


def test_the_thread_count_changes_no_bit():
    arguments = scene(5000, 2, 150, 100, (16, 3), size=0.03)
    with reserve_cores(1):
        expected = results(arguments, sh_degree=3)
    for threads in 2, 7:
        with reserve_cores(threads):
            assert all(value.equal(expected[key]) for key, value in results(arguments, sh_degree=3).items())


@pytest.mark.parametrize("cameras", [1, 2])
def test_sparse_gradients_hold_the_dense_ones_of_the_seen_rows(cameras):
    arguments = scene(40, cameras)
    arguments["opacities"][::3] = 0
    expected, actual = results(arguments), results(arguments, sparse_grad=True)
    seen = rasterization(**arguments)[2]["gaussian_ids"].unique()
    assert 0 < len(seen) < 40
    for name in "means", "quats", "scales":
        assert actual[name].coalesce().indices()[0].equal(seen)
    assert all(actual[name].to_dense().equal(value) for name, value in expected.items())
    with pytest.raises(ValueError, match="sparse_grad needs packed"):
        rasterization(**arguments, sparse_grad=True, packed=False)


def test_coefficients_may_come_as_a_pair():
    arguments = scene(color_shape=(16, 3))
    expected = results(arguments, sh_degree=2)
    pair = tuple(x.clone().requires_grad_() for x in arguments["colors"].split([1, 15], 1))
    images = rasterization(**arguments | {"colors": pair}, sh_degree=2)[0]
    images.square().sum().backward()
    assert images.equal(expected["images"])
    assert torch.cat([x.grad for x in pair], 1).equal(expected["colors"])


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("name", ["means", "quats", "scales", "opacities"])
def test_a_non_finite_gaussian_is_culled_and_harms_no_other(name, value):
    arguments = scene(color_shape=(4, 3))
    expected = results(arguments | {key: arguments[key][1:] for key in PER_GAUSSIAN}, sh_degree=1)
    arguments[name].view(-1)[0] = value
    actual = results(arguments, sh_degree=1)
    assert actual["images"].equal(expected["images"])
    torch.testing.assert_close(actual["viewmats"], expected["viewmats"], rtol=1e-3, atol=1e-3)
    for key in PER_GAUSSIAN:
        assert not actual[key][0].any()
        assert actual[key][1:].equal(expected[key])


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("count", [0, 5])
def test_nothing_to_see(count, packed):
    arguments = scene(count, color_shape=(4, 3))
    arguments["means"][:, 2] = -50
    assert not any(value.any() for value in results(arguments, packed=packed, sh_degree=1).values())


def test_radii_follow_opacity_and_radius_clip():
    one = {
        "means": torch.tensor([[0.0, 0, 1]] * 3),
        "quats": torch.tensor([[1.0, 0, 0, 0]] * 3),
        "scales": torch.tensor([[1.0, 0.5, 0.1]] * 3),
        "opacities": torch.tensor([1.0, 0.02, 0.003]),
        "colors": torch.ones(3, 3),
        "viewmats": torch.eye(4)[None],
        "Ks": torch.tensor([[[10.0, 0, 8], [0, 10, 8], [0, 0, 1]]]),
    }
    for clip, expected in (0, [[34, 17], [19, 10], [0, 0]]), (19, [[34, 17], [0, 0], [0, 0]]):
        info = rasterization(**one, width=16, height=16, packed=False, radius_clip=clip)[2]
        assert info["radii"].tolist() == [expected]


def test_the_render_may_be_edited_in_place_and_differentiated_twice():
    gradients = []
    for in_place in False, True:
        arguments = leaves(scene())
        images = rasterization(**arguments)[0]
        images = images if in_place else images.clone()
        images[:, :10] = 0
        for _ in range(2):
            gradients += torch.autograd.grad(images.square().sum(), arguments["means"], retain_graph=True)
    assert all(gradient.equal(gradients[0]) for gradient in gradients)


@pytest.mark.parametrize(
    "option",
    [
        {"distributed": True},
        {"camera_model": "fisheye"},
        {"covars": torch.zeros(40, 3, 3)},
        {"with_ut": True},
        {"with_eval3d": True},
        {"radial_coeffs": torch.zeros(2, 6)},
        {"rolling_shutter": gsplat.RollingShutterType.ROLLING_TOP_TO_BOTTOM},
        {"render_mode": "normals"},
        {"rasterize_mode": "soft"},
        {"sh_degree": 4},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_unsupported_option_names_itself(option):
    with pytest.raises(NotImplementedError, match=next(iter(option))):
        rasterization(**scene(color_shape=(25, 3)), **{"sh_degree": 3} | option)


@pytest.mark.parametrize("name", ["quats", "scales", "opacities", "colors", "Ks", "backgrounds"])
def test_a_wrong_tensor_is_named(name):
    arguments = scene() | {"backgrounds": torch.zeros(2, 3)}
    for wrong in arguments[name][1:], arguments[name].double(), arguments[name].to("meta"):
        with pytest.raises(ValueError, match=f"^{name} "):
            rasterization(**arguments | {name: wrong})


def test_too_few_coefficients():
    with pytest.raises(ValueError, match="needs 9 coefficients, not 4"):
        rasterization(**scene(color_shape=(4, 3)), sh_degree=2)


def test_blend_weights_refuses_what_it_cannot_place():
    info = rasterization(**scene())[2]
    with pytest.raises(ValueError, match=r"\[2, 37, 45, D\]"):
        blend_weights(info, torch.zeros(2, 37, 44, 1), 40)
    with pytest.raises(ValueError, match="needs count"):
        blend_weights(info, torch.zeros(2, 37, 45, 1))


def test_other_devices_go_to_gsplat(monkeypatch):
    monkeypatch.setattr(gsplat, "rasterization", lambda *args, **options: (args, None, options))
    arguments = {k: v.to("meta") if torch.is_tensor(v) else v for k, v in scene(color_shape=(4, 3)).items()}
    arguments["colors"] = arguments["colors"].split([1, 3], 1)
    args, _, options = rasterization(**arguments, sh_degree=1, camera_model="fisheye", absgrad=True)
    assert args[4].shape == (40, 4, 3)
    assert (options["sh_degree"], options["camera_model"], options["absgrad"]) == (1, "fisheye", True)
    assert "with_ut" not in options

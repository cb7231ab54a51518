import pytest
import torch
from torch.testing import assert_close

from splat_densify.densify.evidence.view_sums import add_evidence
from splat_densify.kernels.paths import load
from splat_densify.optim.rmsprop.anchor import anchored_step
from splat_densify.optim.rmsprop.own_axes import own_axes_step
from splat_densify.optim.rmsprop.own_turns import own_turns_step
from splat_densify.optim.rmsprop.plain import dense_step
from splat_densify.render.losses import l1_and_ssim
from splat_densify.render.shading import shade
from tests.fused import inputs
from tests.fused.inputs import moved
from tests.optim.gaussians import EVERYTHING, noise


def assert_near(found, expected, tolerance=1e-5):
    """Within `tolerance` of each value, or of its tensor's largest."""
    for ours, true in zip(found, expected, strict=True):
        largest = float(true.detach().abs().max()) if true.numel() else 0
        assert_close(ours.cpu().double(), true.double(), rtol=tolerance, atol=tolerance * largest)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        *((shape, {"warmup": 0.4}) for shape in [(), (1,), (4099,), (1031, 3), (131, 15, 3), (3, 5001)]),
        *(((131, 15, 3), {name: value}) for name, value in EVERYTHING.items() if name != "warmup"),
        ((1025, 4), {}),
        ((1025, 3), {"max_step": 0.004}),
        ((1025, 3), {"max_step": 0.004, "drift": 2.5, "warmup": 0.4}),
        ((4099,), {"drift": 2.5, "warmup": 0.4}),
        ((33, 3), EVERYTHING | {"drift": 1.0}),
        ((131, 15, 3), EVERYTHING),
        ((33, 3), {"alpha": 0.0, "warmup": 1.0}),
        ((33, 3), {"alpha": 0.9, "warmup": 1.0, "eps": 0.1}),
    ],
    ids=str,
)
def test_rmsprop(fused, shape, options):
    step, device = fused(dense_step)
    arguments = inputs.rmsprop(shape, **options)
    param, grad, state, group = moved(arguments, device)
    true_param, true_grad, true_state, _ = moved(arguments, dtype=torch.float64)
    for _ in range(2):
        if step(param, grad, state, group) is NotImplemented:
            assert fused.kind == "Numba"
            assert group["momentum"] or group["centered"] or shape == (3, 5001)
            dense_step.reference(param, grad, state, group)
        dense_step.reference(true_param, true_grad, true_state, group)
    assert_close(param.cpu(), true_param.float(), rtol=3e-7, atol=2e-7 * (1 + 9 * bool(group["momentum"])))
    assert_near(state.values(), true_state.values())
    assert torch.equal(state["age"].cpu(), true_state["age"].float())


@pytest.mark.parametrize("shape", [(0, 3), (5, 0, 3)], ids=str)
def test_rmsprop_on_nothing(fused, shape):
    step, device = fused(dense_step)
    param, grad, state, group = moved(inputs.rmsprop(shape, warmup=0.4), device)
    ages = state["age"] + 1
    if step(param, grad, state, group) is NotImplemented:
        dense_step.reference(param, grad, state, group)
    assert torch.equal(state["age"], ages)


@pytest.mark.parametrize("which", [0, 1, 2], ids=["param", "grad", "state"])
def test_rmsprop_serves_strided_tensors_or_leaves_them_alone(fused, which):
    step, device = fused(dense_step)
    arguments = inputs.rmsprop((37, 3), warmup=0.4)
    ours = [moved(argument, device, strided=i == which) for i, argument in enumerate(arguments)]
    if step(*ours) is NotImplemented:
        dense_step.reference(*ours)
    dense_step.reference(*arguments)
    assert_near([ours[0], *ours[2].values()], [arguments[0], *arguments[2].values()])


@pytest.mark.parametrize(("count", "drift"), [(0, 2.5), (1, 2.5), (37, 0.0), (8200, 2.5)])
@pytest.mark.parametrize(
    ("operation", "make"),
    [
        (own_axes_step, inputs.own_axes),
        (own_axes_step, inputs.bounded_axes),
        (own_turns_step, inputs.own_turns),
    ],
    ids=["along", "bounded", "about"],
)
def test_own_axes(fused, operation, make, count, drift):
    step, device = fused(operation)
    ours, true = moved(make(count, drift), device), moved(make(count, drift), dtype=torch.float64)
    for _ in range(2):
        assert step(*ours) is None
        operation.reference(*true)
    assert_near([ours[0], *ours[2].values()], [true[0], *true[2].values()])


@pytest.mark.parametrize(("count", "bands"), [(0, 15), (1, 3), (37, 8), (1030, 15)])
def test_anchored_colour(fused, count, bands):
    step, device = fused(anchored_step)
    arguments = inputs.anchored(count, bands)
    ours, true = moved(arguments, device), moved(arguments, dtype=torch.float64)
    for _ in range(2):
        assert step(*ours) is None
        anchored_step.reference(*true)
    assert_near([ours[0], *ours[2].values(), *ours[4]], [true[0], *true[2].values(), *true[4]])


@pytest.mark.parametrize(
    ("operation", "make"),
    [(own_axes_step, inputs.own_axes), (own_turns_step, inputs.own_turns), (anchored_step, inputs.anchored)],
    ids=["along", "about", "anchored"],
)
def test_guided_steps_leave_strided_tensors_and_other_options_to_torch(fused, operation, make):
    step, device = fused(operation)
    assert step(*moved(make(9), device, strided=True)) is NotImplemented
    *tensors, group, guide = moved(make(9), device)
    assert step(*tensors, group | {"momentum": 0.5}, guide) is NotImplemented


def loss_and_gradient(function, render, *rest):
    loss = function(render.requires_grad_(), *rest)
    return loss, *torch.autograd.grad(-3 * loss, render)


@pytest.mark.parametrize(
    ("size", "masked", "eight_bit", "strided"),
    [
        ((1, 1), False, True, False),
        ((3, 87), True, False, False),
        ((35, 2), False, False, True),
        ((17, 43), True, True, True),
        ((18, 44), False, True, False),
    ],
    ids=str,
)
def test_loss(fused, size, masked, eight_bit, strided):
    loss, device = fused(l1_and_ssim)
    arguments = inputs.pictures(*size, masked, eight_bit)
    expected = loss_and_gradient(l1_and_ssim.reference, *moved(arguments, dtype=torch.float64))
    ours = moved(arguments, device, strided=strided)
    assert_near(loss_and_gradient(loss, *ours), expected, 2e-5)
    with torch.no_grad():
        assert_near([loss(*ours)], expected[:1])


def test_loss_without_a_valid_pixel(fused):
    loss, device = fused(l1_and_ssim)
    render, photo, valid, *weights = moved(inputs.pictures(5, 6, masked=True), device)
    value, gradient = loss_and_gradient(loss, render, photo, valid & False, *weights)
    assert value.item() == pytest.approx(weights[0])
    assert not gradient.any()


@pytest.mark.parametrize("counts", [False, True])
def test_a_nan_reaches_the_loss_unless_it_is_masked(fused, counts):
    loss, device = fused(l1_and_ssim)
    render, photo, valid, *weights = inputs.pictures(7, 8, masked=True)
    render[3, 4, 1], valid[3, 4] = torch.nan, counts
    value, gradient = loss_and_gradient(loss, *moved((render, photo, valid, *weights), device))
    assert value.isnan().item() == gradient.isnan().any().item() == counts


def colors_and_gradients(function, means, viewmats, sh0, shN, radii, degree):
    learned = [tensor.requires_grad_() for tensor in (means, viewmats, sh0, shN)]
    colors = function(*learned, radii, degree)
    if radii is not None:
        colors = torch.where(torch.atleast_3d(radii)[..., :1] > 0, colors, 0)
    weights = noise(*colors.shape, seed=9).to(colors)
    return colors, *torch.autograd.grad(colors, learned, weights, materialize_grads=True)


@pytest.mark.parametrize(
    ("count", "degree", "options", "strided"),
    [
        *((131, degree, {}, False) for degree in range(4)),
        (67, 3, {"cameras": 3}, True),
        (1, 2, {"stored": 8}, False),
        (65, 1, {"stored": 3, "radii": None}, False),
        (9, 0, {"stored": 0}, False),
        (70, 3, {"radii": ()}, False),
        (0, 3, {}, False),
    ],
    ids=str,
)
def test_harmonics(fused, count, degree, options, strided):
    if fused.kind == "Numba" and options.get("radii") == ():
        pytest.skip("only gsplat 1.4's projection gives one radius")
    function, device = fused(shade)
    arguments = inputs.harmonics(count, **options)
    expected = colors_and_gradients(shade.reference, *moved(arguments, dtype=torch.float64), degree)
    assert_near(colors_and_gradients(function, *moved(arguments, device, strided=strided), degree), expected)


def test_harmonics_of_unseen_gaussians_are_not_read(fused):
    function, device = fused(shade)
    means, viewmats, sh0, shN, radii = inputs.harmonics(70)
    for tensor in means, sh0, shN:
        tensor[radii[0, :, 0] == 0] = torch.nan
    results = colors_and_gradients(function, *moved((means, viewmats, sh0, shN, radii), device), 3)
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize("packed", [False, True], ids=["unpacked", "packed"])
@pytest.mark.parametrize(
    ("count", "options", "strided"),
    [
        (515, {}, False),
        (1031, {"cameras": 3}, True),
        (1, {"cameras": 2, "radii": ()}, False),
        (37, {"by_opacity": False, "largest": False}, False),
        (37, {"by_opacity": False, "sensitivity": False}, False),
        (0, {}, False),
    ],
    ids=str,
)
def test_view_statistics(triton_device, packed, count, options, strided):
    arguments = inputs.views(count, packed=packed, **options)
    state = moved(arguments[2], triton_device)
    assert load(add_evidence.triton)(*moved(arguments[:2], triton_device, strided=strided), state) is None
    *evidence, expected = moved(arguments, dtype=torch.float64)
    add_evidence.reference(*evidence, expected)
    assert_close({name: total.cpu().double() for name, total in state.items()}, expected, rtol=1e-5, atol=0)

"""Our Triton rasterizer against the CPU's, and against what gsplat's kernels computed on an H200."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from gsplat.cuda import _torch_impl

from splat_densify.data.demo import write_demo_dataset
from splat_densify.kernels.paths import largest_gap, load
from splat_densify.render import blend_weights, choosing, in_view, rasterization, rasterize
from splat_densify.render.choosing import back_end_for, draw_in_view
from tests.cuda import cases
from tests.cuda.test_against_kernels import RECORDINGS
from tests.optim.gaussians import noise
from tests.render.reference import assert_close, scene

CPU = torch.device("cpu")
IMAGES, GRADIENTS = 1e-4, 1e-3
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about idle threads
LEARNED = "means", "quats", "scales", "opacities", "colors", "viewmats", "backgrounds"


@pytest.fixture
def ours(triton_device, monkeypatch):
    """Calls a function of a device while `rasterization` goes to Triton, even for CPU tensors."""

    def call(function):
        with monkeypatch.context() as patch:
            patch.setattr(rasterize, "rasterize", load(choosing.render.triton))
            return function(triton_device)

    return call


@pytest.mark.parametrize("case", cases.CASES)
def test_it_matches_the_recordings(ours, case):
    errors = cases.errors(ours(lambda device: cases.answers(case, device)), cases.recorded(RECORDINGS, case))
    assert all(e < (IMAGES if name in ("image", "alpha") else GRADIENTS) for name, e in errors.items()), (
        errors
    )


def compare(ours, arguments, **options):
    """Returns our `info`."""

    def answers(device):
        given = {k: v.to(device, copy=True) if torch.is_tensor(v) else v for k, v in arguments.items()}
        learned = {name: given[name].requires_grad_() for name in LEARNED if name in given}
        image, alpha, info = rasterization(**given, **options)
        info["means2d"].retain_grad()
        outputs = image, alpha, info["conics"]
        sum((t * noise(*t.shape, seed=i).to(device)).sum() for i, t in enumerate(outputs)).backward()
        maps = noise(*image.shape[:3], 5).to(device)
        results = {name: t.grad for name, t in learned.items() if t.grad is not None}
        results |= {"screen": info["means2d"].grad, "absgrad": getattr(info["means2d"], "absgrad", alpha)}
        results |= {"image": image, "alpha": alpha, "weights": blend_weights(info, maps, len(given["means"]))}
        return {name: values.detach().cpu() for name, values in results.items()}, info

    (found, info), (expected, true_info) = ours(answers), answers(CPU)
    assert (found.keys(), info.keys()) == (expected.keys(), true_info.keys())
    for name, values in expected.items():
        assert_close(found[name], values, name, IMAGES if name in ("image", "alpha") else GRADIENTS)
    for key in "gaussian_ids", "camera_ids", "radii", "means2d", "depths", "conics", "opacities":
        if true_info[key] is not None:
            assert_close(
                *(each[key].cpu().nan_to_num() for each in (info, true_info)), key, IMAGES * (key != "radii")
            )
    ids, keys, counts = (info[key].cpu() for key in ("flatten_ids", "isect_ids", "tiles_per_gauss"))
    assert torch.equal(ids.bincount(minlength=counts.numel()).int(), counts.flatten())
    assert (keys.diff() >= 0).all() and torch.isin(true_info["isect_ids"] >> 32, keys >> 32).all()
    grid = info["n_cameras"], info["tile_width"], info["tile_height"]
    assert torch.equal(info["isect_offsets"].cpu(), _torch_impl._isect_offset_encode(keys, *grid)) or not len(
        ids
    )
    return info


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (
            (16, 3),
            {"sh_degree": 2, "render_mode": "RGB+ED", "rasterize_mode": "antialiased", "absgrad": True},
        ),
        ((6,), {"render_mode": "RGB+D", "packed": False, "eps2d": 0.075, "radius_clip": 3.0}),
        ((3,), {"render_mode": "D", "near_plane": 2.0, "far_plane": 4.0}),
    ],
    ids=str,
)
def test_each_option_gives_what_the_cpu_gives(ours, shape, options):
    compare(ours, scene(12, width=37, height=11, color_shape=shape, seed=3, size=0.15), **options)


@pytest.mark.parametrize("size", [(1, 1), (17, 1), (3, 41)], ids=str)
def test_odd_sizes(ours, size):
    compare(ours, scene(9, 1, *size, size=0.8) | {"backgrounds": torch.tensor([[0.1, 0.5, 0.9]])})


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("packed", [False, True])
def test_empty_tiles_and_empty_pictures(ours, count, packed):
    arguments = scene(count, 1, 70, 33, size=0.02) | {"means": torch.zeros(count, 3)}
    assert len(compare(ours, arguments, packed=packed)["flatten_ids"]) == count


@pytest.mark.parametrize(("opacity", "count"), [(0.04, 130), (1.0, 3000)])
def test_long_lists(ours, opacity, count):
    """Faint splats all count. Opaque ones reach the cap on alpha, and end the pixels early."""
    arguments = scene(count, 1, 9, 5, size=1.0)
    arguments |= {"means": arguments["means"] / 5, "opacities": torch.full((count,), opacity)}
    arguments["scales"][::7] = 40
    assert len(compare(ours, arguments, absgrad=True)["flatten_ids"]) == count


def test_needles(ours):
    arguments = scene(4, 1, 70, 50, seed=1)
    arguments |= {"means": arguments["means"] / 4, "opacities": torch.full((4,), 0.7)}
    compare(ours, arguments | {"scales": torch.tensor([[9, 4e-3, 3e-3]]).repeat(4, 1)}, absgrad=True)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_rows_that_are_not_finite_are_left_out(ours, triton_device, value):
    arguments, names = scene(12, 1, 19, 9, (4, 3), seed=3), ("means", "quats", "scales", "opacities")
    arguments["means"] /= 4
    for row, name in enumerate(names):
        arguments[name].view(12, -1)[row, -1] = value
    assert (compare(ours, arguments, sh_degree=1, packed=False)["radii"][0, :, 0] > 0).tolist() == [0] * 4 + [
        1
    ] * 8

    def spoil(model):
        for row, name in enumerate(names):
            model.params[name].data.view(len(model.seen), -1)[row::8, -1] = value

    compare_drawers(load(draw_in_view.triton), triton_device, 24, 15, 3, False, spoil)


def compare_drawers(draw, device, count, bands, degree, depth, change=lambda model: None, **shot):
    def answers(draw, device):
        model, pictures = in_view.trial_model(device, count, bands), []
        change(model)
        view = in_view.trial_shot(device, degree, depth)._replace(**shot)
        results = in_view.drawn_and_learned(
            lambda *both: pictures.append(draw(*both)) or pictures[0], model, view
        )
        info = pictures[0].info
        rows = torch.arange(count) if info["gaussian_ids"] is None else info["gaussian_ids"]
        evidence = info["radii"], info["means2d"].grad, info["opacities"].grad
        for values in (*evidence, *([info["means2d"].absgrad] if view.absgrad else [])):
            flat = values.cpu().float().view(len(rows), -1)
            results.append(flat.new_zeros(count, flat.shape[1]).index_add_(0, rows, flat))
        results.append(blend_weights(info, noise(1, view.height, view.width, 1).to(device), count))
        return [values.detach().cpu() for values in results]

    found, expected = answers(draw, device), answers(back_end_for(CPU).draw, CPU)
    assert largest_gap(found[: 2 + depth], expected[: 2 + depth]) < IMAGES
    assert largest_gap(found, expected) < GRADIENTS


@pytest.mark.parametrize(
    ("case", "shot"),
    [((33, 15, 2, False), {"blur": 0.075}), ((20, 3, 1, True), {"absgrad": False}), ((20, 0, 0, False), {})],
    ids=str,
)
def test_it_draws_in_training_what_the_cpu_does(triton_device, case, shot):
    def hide_a_warp(model):
        model.params["means"].data[32:, 2] -= 50

    compare_drawers(load(draw_in_view.triton), triton_device, *case, hide_a_warp, **shot)


def test_a_second_backward_pass_adds_as_much_again(triton_device):
    model = in_view.trial_model(triton_device, 12)
    model.seen.zero_()
    loss = load(draw_in_view.triton)(model, in_view.trial_shot(triton_device)).image.sum()
    loss.backward(retain_graph=True)
    once = [values[model.seen > 0] for values in model.grads.values()]
    loss.backward()
    assert largest_gap([values[model.seen == 2] / 2 for values in model.grads.values()], once) < 1e-5


@pytest.mark.parametrize("room", [0, 7, 500])
def test_a_wrong_guess_of_the_entries_changes_nothing(triton_device, room):
    class Guess:
        peak = torch.zeros((), dtype=torch.int64, device=triton_device)

        def guess(self, ends, pixels):
            return room, self.peak

    draw = load(draw_in_view.triton)
    compare_drawers(lambda *both: draw(*both, Guess()), triton_device, 24, 0, 0, False, width=40, height=12)
    assert 7 < int(Guess.peak) < 500


def test_an_ordinary_view_does_not_wait_for_the_device(triton_device, monkeypatch):
    from splat_densify.render.cuda.tile_lists import Room

    guesses, waits, read = Room(), [], torch.Tensor.__int__
    monkeypatch.setattr(torch.Tensor, "__int__", lambda tensor: waits.append(view) or read(tensor))
    for view in range(300):
        entries = 1000 if view == 100 else 100
        room, peak = guesses.guess(torch.full((5 if view < 200 else 6,), entries), 640 * 480)
        peak.clamp_(min=entries)
        assert room >= (1000 if view >= 128 else 100)
    assert waits == [*range(32), 128, 200, 256]


def test_the_demo_trains_without_gsplats_kernels(triton_device, tmp_path):
    if triton_device.type == "cuda":
        pytest.skip("it brings a pretend GPU of its own")
    write_demo_dataset(tmp_path / "demo", size=16, views=9)
    flags = (
        "--device=cuda",
        "--steps=12",
        "--budget=40",
        "--stereo=off",
        "--score=error",
        f"--out={tmp_path}/run",
    )
    command = sys.executable, "-m", "tests.fused.interpreter", "train", tmp_path / "demo", *flags
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "plain torch" not in done.stderr + done.stdout
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["rasterizer"], metrics["steps"]) == ("triton", 12)
    assert metrics["fit"] > 1  # dB above a plain picture

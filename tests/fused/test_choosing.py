"""Which back end a GPU gets. Stand-ins on CPU tensors and a clock of their own play the two rasterizers."""

import sys
from types import SimpleNamespace

import pytest
import torch

from splat_densify.cli import doctor
from splat_densify.errors import InputError
from splat_densify.kernels import extension
from splat_densify.kernels.paths import Path, largest_gap
from splat_densify.render import choosing, dense, faster, in_view
from splat_densify.render.back_end import Options, Scene
from splat_densify.render.choosing import RASTERIZER_SWITCH, back_end_for, draw_in_view, name_of, render
from splat_densify.render.faster import Faster
from tests.render.reference import leaves, scene

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


@pytest.fixture
def machine(monkeypatch):
    def build(wish="", checked=True, built=False):
        monkeypatch.setenv(RASTERIZER_SWITCH, wish)
        monkeypatch.setattr(choosing, "is_built", lambda: built)
        monkeypatch.setattr(extension, "is_built", lambda: built)
        ours = SimpleNamespace(Triton=type("Triton", (), {}))
        monkeypatch.setitem(sys.modules, "splat_densify.render.cuda.back_end", ours)
        for operation in draw_in_view, render:
            path = Path("Triton", print) if checked else Path("torch", print, "it is wrong")
            monkeypatch.setattr(operation, "paths", {GPU: path})

    return build


@pytest.mark.parametrize(
    ("state", "kind"),
    [
        ({}, "Triton"),
        ({"built": True}, "Faster"),
        ({"checked": False, "built": True}, "Gsplat"),
        ({"wish": "triton", "built": True}, "Triton"),
        ({"wish": "gsplat"}, "Gsplat"),
    ],
    ids=str,
)
def test_the_choice(machine, state, kind):
    machine(**state)
    assert [type(back_end_for(GPU, training=training)).__name__ for training in (False, True)] == [kind] * 2
    assert (name_of(back_end_for(GPU, ours=False)), name_of(back_end_for(CPU))) == ("gsplat", "cpu")


@pytest.mark.parametrize(("wish", "cause"), [("triton", "because it is wrong"), ("Fast", "not 'Fast'")])
def test_a_wish_that_cannot_be_met_is_refused(machine, wish, cause):
    machine(wish, checked=False)
    with pytest.raises(InputError, match=cause):
        back_end_for(GPU)


@pytest.mark.parametrize(
    ("channels", "options", "ours"),
    [
        (3, Options(absgrad=True, render_mode="RGB+D"), True),
        (9, Options(), True),
        (4, Options(absgrad=True, render_mode="RGB+D"), False),
        (3, Options(rare={"camera_model": "fisheye"}), False),
    ],
)
def test_rare_options_go_to_gsplat(monkeypatch, channels, options, ours):
    monkeypatch.setattr(choosing, "back_end_for", lambda _, ours: SimpleNamespace(rasterize=lambda *_: ours))
    assert choosing.rasterize(Scene(**scene(color_shape=(channels,))), options) is ours


@pytest.mark.parametrize("operation", [draw_in_view, render], ids=lambda operation: operation.name)
def test_the_reference_is_right_and_no_pixel_of_its_trial_lies_on_a_cut(operation, monkeypatch):
    cpu = back_end_for(CPU)
    expected = operation.trial(cpu.draw if operation is draw_in_view else cpu.rasterize, CPU)
    for nudge in 1 - 3e-5, 1 + 3e-5:  # far more than a GPU's fast maths would
        for name in "MIN_ALPHA", "MIN_TRANSMITTANCE":
            with monkeypatch.context() as patch:
                patch.setattr(dense, name, getattr(dense, name) * nudge)
                assert largest_gap(operation.trial(operation.reference, CPU), expected) < 2e-5


@pytest.fixture
def race(monkeypatch, tmp_path):
    """From each back end's seconds, or None if it fails, to `Faster` in a new process and its calls."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(faster, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: None)
    monkeypatch.setattr(faster, "times_file", lambda _: tmp_path / "cache/times.json")

    def build(**seconds):
        faster.known_times.cache_clear()
        calls = []

        def timed(name, method):
            def call(*arguments):
                calls.append(name)
                clock.now += seconds[name] + 100 * (
                    calls.count(name) == 1 and name == "triton"
                )  # it compiles
                return getattr(back_end_for(CPU), method)(*arguments)

            return call

        back_ends = {
            name: SimpleNamespace(**{m: timed(name, m) for m in ("draw", "rasterize")}) for name in seconds
        }
        return Faster(back_ends), calls

    yield build
    faster.known_times.cache_clear()


@pytest.mark.parametrize(("triton", "winner"), [(1, "triton"), (3, "gsplat")])
def test_the_faster_one_draws_and_is_remembered_until_the_model_has_doubled(race, triton, winner):
    back_end, calls = race(triton=triton, gsplat=2)
    found, expected = (in_view.trial_drawing(each.draw, CPU) for each in (back_end, back_end_for(CPU)))
    assert largest_gap(found, expected) == 0  # the timing left no trace in the gradients
    assert name_of(back_end) == calls[-1] == winner

    back_end, calls = race(triton=4 - triton, gsplat=2)
    back_end.draw(in_view.trial_model(CPU, 100), in_view.trial_shot(CPU))
    assert calls == [winner]
    back_end.draw(in_view.trial_model(CPU, 200), in_view.trial_shot(CPU))
    assert name_of(back_end) != winner


def test_timing_a_hosts_render_gives_it_no_gradient(race):
    back_end, calls = race(triton=1, gsplat=2)
    arguments = leaves(scene())
    with torch.inference_mode():
        back_end.rasterize(Scene(**arguments), Options())
    assert back_end.rasterize(Scene(**arguments), Options())[0].requires_grad
    assert (arguments["means"].grad, calls[-1], len(faster.known_times(CPU))) == (None, "triton", 2)


@pytest.mark.parametrize("saved", ["", "[1]", '{"training": {"triton": null}}'])
def test_neither_a_failure_nor_a_damaged_file_is_remembered(race, saved):
    faster.times_file(CPU).parent.mkdir()
    faster.times_file(CPU).write_text(saved)
    for seconds, winner in (None, "triton"), (1, "gsplat"):
        back_end, _ = race(triton=2, gsplat=seconds)
        back_end.draw(in_view.trial_model(CPU), in_view.trial_shot(CPU))
        assert name_of(back_end) == winner


def test_doctor_shows_both_with_their_times(race, machine, capsys):
    race(triton=0.001, gsplat=0.002)[0].draw(in_view.trial_model(CPU), in_view.trial_shot(CPU))
    machine(built=True)
    doctor._show_rasterizers("cuda:0")
    text = " ".join(capsys.readouterr().out.split())
    assert "ok triton checked ok gsplat built" in text
    assert "training, under 128 Gaussians and 1,024 pixels: triton 1.00 ms, gsplat 2.00 ms" in text

"""The terms on depth, the solidity figure and plain backgrounds."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.data.splats.ply import read_ply
from splat_densify.errors import InputError
from splat_densify.render import flatness_loss
from splat_densify.train.config.background import background_name, empty_pixels, parse_background
from splat_densify.train.evaluation import evaluate
from splat_densify.train.evaluation.solidity import DepthTerm
from splat_densify.train.frame import frame_of
from splat_densify.train.model import draw
from splat_densify.train.views import load_view
from tests.train.hard_scenes import dark_object
from tests.train.runs import finish, resume, run, trainer_for, with_photos


def test_only_what_shows_from_behind_a_point_costs(dataset):
    frame = frame_of(dataset)
    view, middle = load_view(dataset, frame, 1), dataset.points.mean(0)
    behind_the_camera = 2 * dataset.cameras[1].center - middle
    term = DepthTerm(
        replace(dataset, points=np.array([middle, behind_the_camera])), frame, torch.device("cpu")
    )
    depth, ones = (
        float((view.viewmat[0].double().numpy() @ [*frame.to_local(middle), 1])[2]),
        torch.ones(24, 32),
    )
    assert term(depth * ones, ones, view, 0) == term(0.5 * depth * ones, ones, view, 0) == 0
    assert term(3 * depth * ones, ones, view, 0) == pytest.approx(math.log(1 + 3 - 1.05), rel=1e-4)
    assert term(0.5 * depth * ones, 0.5 * ones, view, 0) > 1
    assert term(3 * depth * ones, ones, replace(view, valid=ones < 0), 0) == 0


def test_the_depth_term_makes_surfaces_opaque_and_far_gaussians_do_not_count(tmp_path):
    """In front of black, a see-through ball matches the photos too: it lets 12% through, against under 1%."""
    dataset = load_dataset(dark_object(tmp_path))
    with_term, without = (
        finish(trainer_for(dataset, steps=120, stereo="off", tuning={"depth_weight": weight})).splats()
        for weight in (1, 0)
    )
    assert 1 - evaluate(with_term, dataset)["solidity"] < 0.3 * (1 - evaluate(without, dataset)["solidity"])
    shell = replace(with_term, means=with_term.means * 0 + 100, log_scales=with_term.log_scales * 0 + 6)
    assert evaluate(shell, dataset)["solidity"] == 0


@pytest.mark.parametrize(
    ("text", "color"),
    [("White", (255,) * 3), ("none", None), ("0, 177,64", (0, 177, 64)), ("#00B140", (0, 177, 64))],
)
def test_backgrounds_by_name_and_number(text, color):
    assert parse_background(text) == parse_background(background_name(color)) == color


@pytest.mark.parametrize("text", ["", "pink", "1,2", "0,0,256", "0.5,0.5,0.5", "#fff"])
def test_a_bad_background_is_named(tiny, text):
    with pytest.raises(InputError, match="--background is"):
        run(tiny, "unused", background=text)


def test_a_patch_of_the_background_s_colour_on_the_subject_is_not_empty():
    photo = np.full((20, 20, 3), 252, np.uint8)
    photo[5:15, 5:15], photo[8:12, 8:12] = 100, 255
    empty = empty_pixels(photo, None, (255, 255, 255))
    assert empty[:4].all()
    assert not empty[4:16, 5:15].any()


def test_an_object_on_a_plain_colour_trains_well_and_its_file_holds_it_alone(tmp_path):
    write_demo_dataset(tmp_path / "black", size=48, views=12)
    green = np.array([0, 177, 64], np.uint8)
    with_photos(
        tmp_path / "black", tmp_path / "green", lambda p: np.where(p.max(2, keepdims=True) < 4, green, p)
    )
    flags = {"steps": 150, "budget": 1500, "background": "0,177,64"}
    finished = run(tmp_path / "green", tmp_path / "out", **flags)[-1]
    # About 20.1 dB, and seeds differ by 0.1. A run without the flag is no yardstick: its backdrop paints the
    # colour, and it scores from 15 to 19.5.
    assert finished.metrics["psnr"] > 19.6

    splats, dataset = read_ply(tmp_path / "out/splats.ply"), load_dataset(tmp_path / "green")
    assert splats.background == (0, 177, 64)
    assert evaluate(splats, dataset)["psnr"] == finished.metrics["psnr"]
    trainer = trainer_for(dataset, init=tmp_path / "out", budget=None, background="auto")
    view = trainer.views.read(dataset.test[1])
    assert draw(trainer.gaussians(), view).alpha.view(view.empty.shape)[view.empty].mean() < 0.05
    with pytest.raises(InputError, match="--background is white, but the run has 0,177,64"):
        resume(tmp_path / "green", tmp_path / "out", background="white")
    resume(tmp_path / "green", tmp_path / "out", background="00b140")


def test_floaters_of_the_background_s_colour_are_cleared(tmp_path):
    """They cost nothing in the photos, so only the loss on empty pixels can remove them."""
    ball = load_dataset(dark_object(tmp_path))
    stray = 2 * ball.points[::10]
    points, colors = np.vstack([ball.points, stray]), np.vstack([ball.colors, np.zeros_like(stray, np.uint8)])
    dataset = replace(ball, points=points, colors=colors)

    def cover(**tuning):
        flags = {"steps": 100, "background": "black", "stereo": "off", "strategy": "none"}
        trainer = finish(trainer_for(dataset, tuning=tuning, **flags))
        view = trainer.views.read(dataset.test[1])
        return draw(trainer.gaussians(), view).alpha.view(view.empty.shape)[view.empty].mean()

    assert cover() < 0.1 * cover(empty_weight=0)  # about 0.004 against 0.7


def test_a_photo_with_alpha_is_put_in_front_of_the_background(tiny, tmp_path):
    def half_clear(photo):
        return np.dstack([np.full_like(photo, 100), np.full(photo.shape[:2], 51, np.uint8)])

    dataset = load_dataset(with_photos(tiny, tmp_path / "rgba", half_clear))
    assert load_view(dataset, frame_of(dataset), 0, (255, 0, 100)).rgb[0, 0].tolist() == [224, 20, 100]


def test_auto_finds_a_plain_background_says_so_and_adds_no_backdrop(tiny, tmp_path):
    def framed(photo):
        return np.pad(photo[6:-6, 6:-6], ((6, 6), (6, 6), (0, 0)), constant_values=255)

    started = run(
        with_photos(tiny, tmp_path / "white", framed), tmp_path / "out", steps=1, background="auto"
    )[0]
    assert (started.settings.background, started.settings.tuning.backdrop) == ((255, 255, 255), 0)
    assert any("--background white" in note for note in started.notes)


def test_a_run_from_photos_alone_ends_with_flatter_surfaces(dataset, device):
    def bends(weight):
        trainer = finish(trainer_for(dataset, device, steps=100, tuning={"flat_weight": weight}))
        views = [trainer.view(index) for index in dataset.train]
        drawn = [draw(trainer.gaussians(), view, depth=True) for view in views]
        return sum(flatness_loss(d.image[..., 3], d.alpha, v.rgb) for d, v in zip(drawn, views, strict=True))

    assert bends(100) < 0.6 * bends(0)  # a large weight, since these photos are dull

"""Learned exposure and poses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from splat_densify.data.capture.model import Shot
from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from splat_densify.train.evaluation import photo_scores
from splat_densify.train.frame import frame_of
from splat_densify.train.parts.corrections import _motion, world_freedoms
from splat_densify.train.settings import resolving as settings
from splat_densify.train.views import load_view
from tests.train.runs import finish, resume, run, run_until, trainer_for, with_model, with_photos

LONGER = {"steps": 300, "budget": 500, "sh_degree": 0, "tuning": {"refine_every": 0.1, "start_share": 0.9}}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_demo_dataset(folder, size=48, views=16)
    return folder


def test_unsteady_exposure_is_learned_and_leaves_no_cast(small, tmp_path):
    rng, gains = np.random.default_rng(0), {}

    def expose(photo):
        gains[len(gains)] = gain = rng.uniform(0.55, 1.0) * rng.uniform(0.9, 1.0, 3)
        return (photo * gain).round().astype(np.uint8)

    dataset, steady = load_dataset(with_photos(small, tmp_path / "unsteady", expose)), load_dataset(small)
    trainer = finish(trainer_for(dataset, exposure="on", **LONGER))
    true = np.array(
        [dataset.photo(i).rgb.sum((0, 1)) / steady.photo(i).rgb.sum((0, 1)) for i in dataset.train]
    )
    learned = 1 + trainer.parts[-1].module.values.detach().numpy()
    np.testing.assert_allclose(learned.mean(0), 1, atol=1e-5)
    assert np.abs(learned - true / true.mean(0)).mean() < 0.4 * np.abs(true / true.mean(0) - 1).mean()


@pytest.mark.parametrize(
    ("spread", "flag", "on"),
    [(0.2, "auto", True), (0.05, "auto", False), (None, "auto", False), (0.2, "off", False)],
)
def test_auto_corrects_only_photos_that_disagree_and_says_so(tiny, tmp_path, monkeypatch, spread, flag, on):
    monkeypatch.setattr(settings, "exposure_spread", lambda _: spread)
    started, *_, finished = run(tiny, tmp_path, steps=1, exposure=flag)
    assert (finished.metrics["exposure"], finished.metrics["exposure_spread"]) == (
        on,
        spread if flag == "auto" else None,
    )
    assert any("disagree about the same points by 20%" in note for note in started.notes) == on


def test_a_turned_camera_is_turned_back_and_the_run_writes_it(small, tmp_path):
    def turn_one(shots):
        pose = shots[5].world_to_camera
        pose[:3] = Rotation.from_euler("y", 1, degrees=True).as_matrix() @ pose[:3]
        return *shots[:5], Shot.at(shots[5].name, shots[5].lens_id, pose), *shots[6:]

    folder = with_model(small, tmp_path / "turned", shots=turn_one)
    run(folder, tmp_path / "out", refine_poses=True, **LONGER)
    true, given = load_dataset(small), load_dataset(folder)
    refined = load_dataset(folder, DatasetOptions(model=tmp_path / "out/refined-model"))

    def pixels_off(dataset):
        x, y, z = dataset.cameras[5].K @ dataset.cameras[5].world_to_camera[:3] @ [*true.points.mean(0), 1]
        u, v, w = true.cameras[5].K @ true.cameras[5].world_to_camera[:3] @ [*true.points.mean(0), 1]
        return np.hypot(x / z - u / w, y / z - v / w)

    assert pixels_off(refined) < 0.7 * pixels_off(given)
    for index in true.test:
        assert np.array_equal(refined.cameras[index].world_to_camera, true.cameras[index].world_to_camera)
    with pytest.raises(InputError, match="would erase --model"):
        run(folder, tmp_path / "out", model=tmp_path / "out/refined-model", overwrite=True)
    run(folder, tmp_path / "out", steps=1, overwrite=True)
    assert not (tmp_path / "out/refined-model").exists()


def test_the_anchored_freedoms_are_those_that_only_move_the_world(dataset):
    frame = frame_of(dataset)
    freedoms = world_freedoms(dataset, frame).double()
    rows = (freedoms @ torch.linspace(-1e-4, 1e-4, 7, dtype=torch.float64)).view(-1, 6)
    before = np.array([frame.viewmat(dataset.cameras[index]) for index in dataset.train])
    after = np.array([_motion(row).numpy() for row in rows]) @ before
    relative = [np.array([pose @ np.linalg.inv(poses[0]) for pose in poses]) for poses in (before, after)]
    assert np.abs(after - before).max() > 1e-6
    np.testing.assert_allclose(relative[1][:, :3, :3], relative[0][:, :3, :3], atol=1e-8)
    shapes = [poses[:, :3, 3] / np.linalg.norm(poses[:, :3, 3]) for poses in relative]
    np.testing.assert_allclose(*shapes, atol=1e-8)


def test_corrections_resume_to_the_same_bytes(tiny, tmp_path):
    fewer_pixels = {"coarse_until": 0.6, "strided_until": 0.9}
    flags = {"exposure": "on", "refine_poses": True, "save_every": 9, "tuning": fewer_pixels}
    run(tiny, tmp_path / "whole", **flags)
    run_until(11, tiny, tmp_path / "half", **flags)
    with pytest.raises(InputError, match="--exposure is off, but the run has on"):
        resume(tiny, tmp_path / "half", exposure="off")
    resume(tiny, tmp_path / "half", exposure="on", refine_poses=True)
    for name in "splats.ply", "refined-model/images.bin":
        assert (tmp_path / "half" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_gpu_learns_the_same_corrections_and_depth_term(dataset, gpu):
    flags = {"exposure": "on", "refine_poses": True, "background": "white", "budget": 100}
    trainers = [trainer_for(dataset, device, **flags) for device in ("cpu", gpu)]
    for trainer in trainers:
        trainer.params["opacities"].data -= 1  # see-through, so that the depth term has something to say
        trainer.engine.advance(3)
    losses = [float(trainer.step()) for trainer in trainers]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    assert [part.name for part in trainers[1].parts] == ["exposure", "poses"]
    for parts in zip(*(trainer.parts for trainer in trainers), strict=True):
        ours, theirs = (part.module.square_avg.cpu() for part in parts)
        assert ours.any()
        torch.testing.assert_close(theirs, ours, rtol=0.05, atol=1e-3 * float(ours.max()))


def test_the_corrected_psnr_forgives_an_affine_change_of_colour_and_nothing_else(dataset):
    view = load_view(dataset, frame_of(dataset), 0)
    photo, valid = view.rgb / 255, torch.arange(32).expand(24, 32) < 20
    tinted = photo @ torch.tensor([[0.7, 0.1, 0], [0, 0.8, 0], [0.1, 0, 0.6]]) + 0.05
    tinted[:, 20:] = 1
    scores = photo_scores(tinted, replace(view, valid=valid))
    assert scores["psnr"] < 30 < 80 < scores["psnr_corrected"]
    assert photo_scores(photo.roll(3, 1), view)["psnr_corrected"] < 25
    assert np.isfinite(photo_scores(0 * photo, view)["psnr_corrected"])

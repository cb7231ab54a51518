"""Starting from a splat file."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splat_densify.cli.main import main
from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.splats.ply import read_ply, write_ply
from splat_densify.errors import InputError
from splat_densify.kernels.threads import reserve_cores
from splat_densify.train.config import TrainConfig
from splat_densify.train.evaluation import evaluate
from splat_densify.train.settings import resolve
from splat_densify.train.start.alignment import frame_mismatch
from splat_densify.train.trainer import Trainer
from tests.train.runs import finish, moved, resume, run, run_until, trainer_for

SHORT = {"steps": 60, "tuning": {"refine_every": 0.05}}
SPLIT = DatasetOptions(test_every=4)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A dataset, and the folder of a run on it.

    With only ten photos to train on, the run would be overfitted, and more steps could not help the others.
    """
    folder = tmp_path_factory.mktemp("trained")
    write_demo_dataset(folder / "dataset", size=48, views=36)
    with reserve_cores(1):
        run(folder / "dataset", folder / "run", steps=200, budget=600, test_every=4, tuning=SHORT["tuning"])
    return load_dataset(folder / "dataset", SPLIT), folder / "run"


def test_a_run_starts_as_the_file_and_keeps_its_count(trained):
    dataset, source = trained
    splats = read_ply(source / "splats.ply")
    trainer = trainer_for(dataset, init=source, budget=None, tuning={"head_start": 0.5})
    assert trainer.settings.budget == len(splats)
    splats.opacity_logits = splats.opacity_logits.clip(-12, 8)  # beyond these, no gradient could move them
    for name in ("means", "log_scales", "opacity_logits", "sh0", "shN"):
        np.testing.assert_allclose(getattr(trainer.splats(), name), getattr(splats, name), atol=1e-5)


def test_more_steps_do_not_shake_a_finished_run_apart(trained):
    dataset, source = trained
    before = evaluate(read_ply(source / "splats.ply"), dataset)["psnr"]
    config = TrainConfig(dataset=dataset.root, out=source, init=source, steps=60)
    trainer = Trainer(dataset, resolve(config, dataset))
    trainer.step()
    # Over four seeds, this step loses up to 0.05 dB, or 0.4 at a new run's rates. All steps gain 0.3.
    assert evaluate(trainer.splats(), dataset)["psnr"] > before - 0.2
    assert evaluate(finish(trainer).splats(), dataset)["psnr"] > before + 0.15


def test_shrinking_beats_cutting_and_resumes_without_the_file(trained, tmp_path):
    dataset, source = trained
    splats = read_ply(source / "splats.ply")
    write_ply(tmp_path / "start.ply", splats)
    flags = {"init": tmp_path / "start.ply", "budget": 200, "recycle": 0.0, **SHORT}
    finished = run(dataset.root, tmp_path / "whole", **flags)[-1]
    counts = [line.gaussians for line in finished.history]
    assert counts[0] == len(splats) > 500
    assert counts[-1] == 200
    assert len(set(counts)) > 5
    cut = splats.select(np.argsort(-splats.opacity_logits - splats.log_scales.sum(1))[:200])
    assert finished.metrics["psnr"] > evaluate(cut, dataset)["psnr"] + 1

    run_until(12, dataset.root, tmp_path / "half", save_every=10, **flags)
    (tmp_path / "start.ply").unlink()
    resume(dataset.root, tmp_path / "half", init=tmp_path / "start.ply")
    assert (tmp_path / "half/splats.ply").read_bytes() == (tmp_path / "whole/splats.ply").read_bytes()


def test_another_tool_s_file_with_infinite_logits_and_broken_rows_trains(trained, tmp_path):
    dataset, source = trained
    splats = read_ply(source / "splats.ply").with_sh_degree(4)
    splats.opacity_logits[:2], splats.means[2] = (np.inf, -np.inf), np.nan
    write_ply(tmp_path / "other.ply", replace(splats, background=(9, 9, 9)))
    trainer = trainer_for(dataset, init=tmp_path / "other.ply", budget=None, sh_degree=1, background="auto")
    trainer.step()
    assert (trainer.count, trainer.settings.background) == (len(splats) - 1, (9, 9, 9))
    assert all(param.isfinite().all() for param in trainer.params.values())


def test_a_georeferenced_file_fits_its_dataset(trained, tmp_path):
    dataset, source = trained
    shift = np.array([4e6, -2e6, 3e6])
    far = load_dataset(moved(dataset.root, tmp_path / "far", shift), SPLIT)
    write_ply(tmp_path / "far.ply", replace(read_ply(source / "splats.ply"), offset=shift))
    scores = evaluate(trainer_for(far, init=tmp_path / "far.ply", budget=None).splats(), far)
    assert scores["psnr"] == pytest.approx(
        evaluate(read_ply(source / "splats.ply"), dataset)["psnr"], abs=0.01
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda means: means + 50,
        lambda means: means + np.array([0.6, 0.4, 0]),
        lambda means: means * 0.4,
        Rotation.from_euler("x", 90, degrees=True).apply,
    ],
    ids=["far away", "shifted", "scaled", "turned"],
)
def test_another_frame_is_refused_before_anything_is_written(trained, tmp_path, change):
    dataset, source = trained
    splats = read_ply(source / "splats.ply")
    write_ply(tmp_path / "moved.ply", replace(splats, means=change(splats.means)))
    with pytest.raises(InputError, match=r"moved\.ply seems to lie in another frame"):
        run(dataset.root, tmp_path / "out", init=tmp_path / "moved.ply")
    assert not (tmp_path / "out").exists()


def test_the_right_frame_passes_also_cropped_or_without_points(trained):
    dataset, source = trained
    splats, bare = read_ply(source / "splats.ply"), replace(dataset, points=np.zeros((0, 3)))
    for each in splats, splats.select(splats.means[:, 0] > 0):
        assert frame_mismatch(each, dataset) is frame_mismatch(each, bare) is None


def test_the_start_is_never_erased_nor_left_above_the_budget(trained, tmp_path):
    dataset, source = trained
    with pytest.raises(InputError, match="--overwrite would erase --init"):
        run(dataset.root, source, init=source / "splats.ply", overwrite=True)
    with pytest.raises(InputError, match="cannot shrink"):
        run(dataset.root, tmp_path, init=source, budget=100, strategy="gsplat-mcmc")
    assert (source / "splats.ply").exists()


def test_eval_says_when_a_file_is_in_another_frame(trained, tmp_path, capsys):
    dataset, source = trained
    splats = read_ply(source / "splats.ply")
    write_ply(tmp_path / "moved.ply", replace(splats, means=splats.means * 0.4))
    for path, warned in (source, False), (tmp_path / "moved.ply", True):
        assert main(["eval", str(path), str(dataset.root)]) == 0
        assert ("another frame" in capsys.readouterr().err) == warned


def test_a_compact_file_is_a_start_too_unless_it_was_levelled(trained, tmp_path):
    dataset, source = trained
    for name, flags in ("plain.spz", []), ("level.spz", ["--level"]):
        assert main(["export", str(source), str(tmp_path / name), *flags]) == 0
    assert trainer_for(dataset, init=tmp_path / "plain.spz", budget=None).count > 500
    with pytest.raises(InputError, match="was levelled"):
        trainer_for(dataset, init=tmp_path / "level.spz")


def test_a_run_from_a_refined_one_trains_on_its_poses_and_hands_them_on(trained, tmp_path):
    dataset, source = trained
    run(dataset.root, tmp_path / "refined", init=source, budget=None, refine_poses=True, steps=30)
    refined = load_dataset(dataset.root, DatasetOptions(model=tmp_path / "refined/refined-model"))
    run_until(5, dataset.root, tmp_path / "next", init=tmp_path / "refined", budget=None, save_every=2)
    chosen = run(dataset.root, tmp_path / "own", init=tmp_path / "refined", model=Path("0"), steps=1)[
        0
    ].dataset
    shutil.rmtree(tmp_path / "refined")
    resumed = resume(dataset.root, tmp_path / "next")[0].dataset
    written = load_dataset(dataset.root, DatasetOptions(model=tmp_path / "next/refined-model"))

    def poses(of):
        return np.array([camera.world_to_camera for camera in of.cameras])

    assert np.abs(poses(refined) - poses(dataset)).max() > 1e-4
    for found, expected in (resumed, refined), (written, refined), (chosen, dataset):
        np.testing.assert_allclose(poses(found), poses(expected), atol=1e-9)


def test_a_budget_that_gsplats_strategy_ignores_is_named(trained, tmp_path):
    dataset, source = trained
    started = run(dataset.root, tmp_path, init=source, budget=100, strategy="gsplat-default", steps=1)[0]
    assert any("does not use --budget" in note for note in started.notes)


@pytest.mark.parametrize("model", ["../out/refined-model", "../../out/refined-model", "link", None])
def test_a_model_of_the_run_is_never_erased_however_it_is_named(model, tiny, tmp_path):
    dataset, own = shutil.copytree(tiny, tmp_path / "dataset"), tmp_path / "out/refined-model"
    shutil.copytree(dataset / "sparse/0", own)
    (dataset / ("link" if model else "sparse/1")).symlink_to(own)
    with pytest.raises(InputError, match="would erase --model"):
        run(dataset, tmp_path / "out", model=model and Path(model), overwrite=True)
    assert (own / "images.bin").exists()


@pytest.mark.parametrize("name", ["checkpoint.pt", "recipe.toml"])
def test_a_git_lfs_pointer_is_named(name, tiny, tmp_path):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with pytest.raises(InputError, match="Git LFS pointer"):
        resume(tiny, tmp_path, **({"recipe": tmp_path / name} if name == "recipe.toml" else {}))

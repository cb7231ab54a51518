"""A run that skips the rows out of view, or pools views, is the run that it stands for."""

import io
from pathlib import Path

import pytest
import torch

from splat_densify.data.dataset import load_dataset
from splat_densify.kernels.threads import reserve_cores
from splat_densify.train.config import TrainConfig
from splat_densify.train.evaluation import evaluate
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer
from tests.train.hard_scenes import walk_through
from tests.train.runs import finish


@pytest.fixture(scope="module")
def corridor(tmp_path_factory):
    """Each camera has the rest of the walk behind it."""
    return load_dataset(walk_through(tmp_path_factory.mktemp("corridor")))


def start(dataset, steps, tuning, saved=None, **flags):
    flags = {"budget": 1500, "exposure": "off", "background": "none", "stereo": "off"} | flags
    config = TrainConfig(dataset=dataset.root, out=Path(), steps=steps, tuning=tuning, **flags)
    return Trainer(dataset, resolve(config, dataset), saved=saved)


@pytest.mark.parametrize("views", [1, 2])
def test_the_picture_is_that_of_a_run_on_all_rows(corridor, views):
    """Without rounds and at low rates, so that chance does not decide."""
    calm, flags = {"means_rate": 1e-4, "scales_rate": 0.01}, {"strategy": "none", "views_per_step": views}
    trainers = [start(corridor, 100, calm | {"skip_unseen": skip}, **flags) for skip in (True, False)]
    before = evaluate(trainers[0].splats(), corridor)["psnr"]
    skipping, whole = (evaluate(finish(trainer).splats(), corridor)["psnr"] for trainer in trainers)
    assert skipping == pytest.approx(whole, abs=0.3) and whole > before + 3


def test_every_row_has_caught_up_at_the_end(corridor):
    trainer = start(corridor, 30, {}, strategy="none")
    ages = trainer.optimizers["means"].state
    for _ in range(28):
        trainer.step()
    assert ages[trainer.params["means"]]["age"].min() < 24
    assert set(ages[finish(trainer).params["means"]]["age"].tolist()) == {30}


def test_it_resumes_exactly_amid_a_pool_of_views_and_on_other_threads(corridor):
    tuning, file = {"pooled_views": 4, "pool_from": 0.0}, io.BytesIO()
    trainer = start(corridor, 60, tuning, budget=5000)
    for _ in range(22):
        trainer.step()
    assert trainer.engine.pool.count > 0
    torch.save(trainer.state_dict(), file)
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    with reserve_cores(3):
        resumed = finish(start(corridor, 60, tuning, saved, budget=5000))
    assert all(map(torch.equal, finish(trainer).params.values(), resumed.params.values()))

"""Small runs with today's defaults, so that a change which loses their quality does not pass."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.train.config import TrainConfig
from splat_densify.train.evaluation import evaluate
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer
from tests.train.runs import finish


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo_dataset(folder, size=64, views=24)
    return load_dataset(folder, test_every=3)


def psnr(dataset, steps=500, budget=300, **flags):
    config = TrainConfig(dataset=dataset.root, out=Path(), steps=steps, budget=budget, stereo="off", **flags)
    trainer = finish(Trainer(dataset, resolve(config, dataset)))
    assert trainer.count == budget
    return evaluate(trainer.splats(), dataset)["psnr"]


def test_the_defaults_clear_a_floor(demo):
    """The mean is about 21.5 dB, and other seeds move it by 0.05. Without recycling it is 21.1."""
    assert fmean(psnr(demo, seed=seed) for seed in range(3)) > 21.3


def test_the_score_strategy_leads_no_densification_at_equal_count(demo):
    """By about 1.8 dB if a quarter of the scene has all the points. Seeds differ by 0.2."""
    quarter = demo.points[:, 0] > np.quantile(demo.points[:, 0], 0.75)
    lopsided = replace(demo, points=demo.points[quarter], colors=demo.colors[quarter])
    assert psnr(lopsided, 400, 150) > psnr(lopsided, 400, 150, strategy="none") + 1

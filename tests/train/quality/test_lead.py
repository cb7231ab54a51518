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


def psnr(dataset, **flags):
    config = TrainConfig(dataset=dataset.root, out=Path(), steps=500, budget=300, stereo="off", **flags)
    trainer = finish(Trainer(dataset, resolve(config, dataset)))
    assert trainer.count == 300
    return evaluate(trainer.splats(), dataset)["psnr"]


def test_the_defaults_clear_a_floor(demo):
    """The mean is about 21.45 dB, and other seeds or another rounding move it by 0.05."""
    assert fmean(psnr(demo, seed=seed) for seed in range(3)) > 21.2


def test_the_score_strategy_leads_no_densification_at_equal_count(demo):
    """It leads by about 1.6 dB where half the scene has no points. An even cloud leaves it little to do."""
    half = demo.points[:, 0] > np.median(demo.points[:, 0])
    lopsided = replace(demo, points=demo.points[half], colors=demo.colors[half])
    assert psnr(lopsided) > psnr(lopsided, strategy="none") + 0.8

"""One small seeded run with today's defaults, so that a change which loses their lead does not pass."""

from pathlib import Path

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.train.config import TrainConfig
from splat_densify.train.evaluation import evaluate
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer
from tests.train.runs import finish

# In dB. The strategy reaches about 21.8 and leads by 0.3; seeds differ by about 0.1.
FLOOR, GAP = 21.5, 0.15


def test_the_score_strategy_clears_a_floor_and_leads_no_densification_at_equal_count(tmp_path):
    write_demo_dataset(tmp_path, size=64, views=24)
    dataset, scores = load_dataset(tmp_path), {}
    for strategy in "score", "none":
        config = TrainConfig(dataset=tmp_path, out=Path(), steps=800, budget=300, strategy=strategy)
        trainer = finish(Trainer(dataset, resolve(config, dataset)))
        assert trainer.count == 300
        scores[strategy] = evaluate(trainer.splats(), dataset)["psnr"]
    assert scores["score"] > FLOOR
    assert scores["score"] - scores["none"] > GAP

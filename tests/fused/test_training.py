"""A whole training step through our kernels, against the same step through gsplat's and plain torch."""

from pathlib import Path

import pytest
import torch

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.kernels.paths import TRITON_SWITCH, largest_gap
from splat_densify.render.choosing import RASTERIZER_SWITCH, draw_in_view
from splat_densify.train import operations
from splat_densify.train.config import TrainConfig
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer
from tests.densify.hosts import ONE_RADIUS

OPERATIONS = draw_in_view, *operations.OPERATIONS


@pytest.mark.filterwarnings("error:.*runs in plain torch")
@pytest.mark.parametrize("skip_unseen", [False, True])
def test_fused_steps_equal_plain_ones(gpu, triton_device, tmp_path, monkeypatch, skip_unseen):
    """The rates are zero, so both see the same model; RMSprop's averages then tell the gradients."""
    write_demo_dataset(tmp_path / "demo", size=16, views=9)
    dataset = load_dataset(tmp_path / "demo")
    rates = {f"{name}_rate": 0 for name in ("means", "scales", "quats", "opacities", "sh0", "shN", "head")}
    rates["sh0_rate"] = 1e-20  # at zero, shN would not take its anchored step
    config = TrainConfig(
        dataset=dataset.root,
        out=Path(),
        steps=900,
        budget=100,
        stereo="off",
        tuning={"sh_degree_every": 0, "start_opacity": 0.3, "fade": 0.3, "skip_unseen": skip_unseen, **rates},
    )
    results = {}
    for switch, kind in ("0", "torch"), ("1", "Triton"):
        monkeypatch.setenv(TRITON_SWITCH, switch)
        monkeypatch.setenv(RASTERIZER_SWITCH, "triton" if kind == "Triton" else "auto")
        for operation in OPERATIONS:
            monkeypatch.setattr(operation, "paths", {})
        trainer = Trainer(dataset, resolve(config, dataset, gpu), gpu)
        trainer.params["scales"].data[:, 0] += 1  # a round Gaussian's rotation has only noise for a gradient
        trainer.engine.done = 2  # so that the second step has the depth term
        losses = torch.stack([trainer.step() for _ in range(2)])
        assert {path.kind for each in OPERATIONS for path in each.paths.values()} == {kind}
        fused = "last_move" in trainer.optimizers["means"].state[trainer.params["means"]]
        assert fused == (skip_unseen and kind == "Triton")
        optimizers = *trainer.optimizers.values(), trainer.engine.head.optimizer
        averages = [next(iter(o.state.values()))["square_avg"] for o in optimizers]
        sums = [trainer.densifier.state[name] for name in ("count", "grad2d", "sensitivity", "radii")]
        results[kind] = [losses, *averages, *sums]
    assert [bool(values.any()) for values in results["torch"]] == [True] * 12
    same = slice(-1 if ONE_RADIUS else None)  # gsplat 1.4's radii are three sigmas, and ours those of 1.5
    gap = largest_gap(results["Triton"][same], results["torch"][same])
    assert gap < 3e-3  # rows that wait have not yet decayed

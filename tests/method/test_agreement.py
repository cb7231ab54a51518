"""A host under `attach` and our own trainer run the same method."""

from pathlib import Path

import numpy as np
import pytest
import torch

from splat_densify import Method, ScoreStrategy
from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.render import photometric_loss, psnr
from splat_densify.train.config import TrainConfig
from splat_densify.train.model import draw
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer

STEPS, BUDGET = 150, 1400


@pytest.mark.filterwarnings("ignore:Thinned")
def test_whole_runs_agree(tmp_path):
    write_demo_dataset(tmp_path, size=48, views=12)
    dataset = load_dataset(tmp_path)

    def trainer_with(**tuning):
        flags = {"steps": STEPS, "budget": BUDGET, "background": "none", "exposure": "off", "stereo": "off"}
        own = {"depth_weight": 0, "slope_weight": 0, "skip_unseen": False}  # what a host lacks
        config = TrainConfig(dataset=tmp_path, out=Path(), tuning=own | tuning, **flags)
        return Trainer(dataset, resolve(config, dataset))

    # The host starts as gsplat's trainer does: as wide as the gaps between points, and faint.
    trainer, start = trainer_with(), trainer_with(start_scale=1, start_opacity=0.1).params
    params = torch.nn.ParameterDict({name: values.detach().clone() for name, values in start.items()})
    optimizers = {name: torch.optim.Adam([param]) for name, param in params.items()}
    poses = np.linalg.inv([trainer.frame.viewmat(camera) for camera in dataset.cameras])
    strategy, method = ScoreStrategy(budget=BUDGET), Method(STEPS)
    method.attach(params, optimizers, strategy, poses)
    state = strategy.initialize_state(trainer.extent) | {"seed": trainer.settings.seed}
    torch.testing.assert_close(dict(params), trainer.gaussians())

    for step in range(STEPS):
        view, degree = trainer.views[step], min(step // method.sh_degree_interval, 3)
        image, _, info = draw(params, view, sh_degree=degree, absgrad=True)
        strategy.step_pre_backward(params, optimizers, state, step + 1, info)
        photometric_loss(image, view.rgb).backward()
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(params, optimizers, state, step + 1, info)
        assert degree == trainer.sh_degree
        trainer.step()
        assert len(params["means"]) == trainer.count
        rates = {name: optimizer.param_groups[0]["lr"] for name, optimizer in optimizers.items()}
        assert rates == pytest.approx({name: trainer.rates()[name] for name in rates})

    # Rounding makes the two choose other Gaussians to split, so only the pictures can be compared.
    views = [trainer.view(index) for index in dataset.train]
    scores = [
        np.mean([float(psnr(draw(model, view).image.detach(), view.rgb)) for view in views])
        for model in (params, trainer.gaussians())
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.3)
    assert trainer.count == BUDGET and scores[0] > 20

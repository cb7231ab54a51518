"""A host's plain loop under `Method`, on the trainer's start and photos."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify import Method, ScoreStrategy
from splat_densify.method import MethodTuning
from splat_densify.render import photometric_loss
from splat_densify.train.model import draw
from splat_densify.train.trainer import Trainer


class HostedTrainer(Trainer):
    """It has gsplat's loss, and none of our learned parts. The start has the method's shapes already."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        settings, self.parts = self.settings, []
        shared = {
            name: value for name, value in asdict(settings.tuning).items() if hasattr(MethodTuning, name)
        }
        poses = np.linalg.inv([self.frame.viewmat(self.dataset.cameras[i]) for i in self.dataset.train])
        self.optimizers = {name: self.optimizers[name] for name in self.params}
        self._strategy = ScoreStrategy(budget=settings.budget)
        method = Method(settings.updates, settings.views_per_step, tuning=shared)
        method.attach(self.params, self.optimizers, self._strategy, poses, start=False)
        self._state = self._strategy.initialize_state(self.extent) | {"seed": settings.seed}

    def step(self) -> Tensor:
        model = self.params, self.optimizers, self._state, self.updates_done
        steps = range(
            self.steps_done, min(self.steps_done + self.settings.views_per_step, self.settings.steps)
        )
        for view in map(self.views.__getitem__, steps):
            image, _, info = draw(self.params, view, sh_degree=self.sh_degree, absgrad=True)
            self._strategy.step_pre_backward(*model, info)
            (photometric_loss(image, view.rgb, view.valid) / len(steps)).backward()
            self._strategy.accumulate(self.params, self._state, info)
        for optimizer in self.optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        self._strategy.refine(*model)
        self.updates_done += 1
        return torch.zeros(())

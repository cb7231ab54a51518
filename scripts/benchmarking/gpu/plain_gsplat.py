"""The baseline: a training step with the calls and defaults of gsplat 1.5.3's `simple_trainer.py`.

It differs in ways that favour it. It reads 8-bit photos that are already decoded, never waits to print its
loss, and in place of the `fused_ssim` package, which would have to be downloaded, it takes our fused SSIM.
On the CPU it draws with our `rasterization`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gsplat
import torch
from torch import Tensor

from splat_densify import Method, ScoreStrategy
from splat_densify.data.dataset import Dataset
from splat_densify.render import rasterization, ssim
from splat_densify.train.frame import NEAR_PLANE, Frame
from splat_densify.train.settings import Settings
from splat_densify.train.start import start_parameters
from splat_densify.train.views import ViewFeed

STEPS, EARLY_STEPS = 30_000, 7_000  # where it evaluates
RATES = {"means": 1.6e-4, "scales": 5e-3, "quats": 1e-3, "opacities": 5e-2, "sh0": 2.5e-3, "shN": 1.25e-4}
SSIM_WEIGHT, STEPS_A_DEGREE = 0.2, 1000


def plain_start(dataset: Dataset, frame: Frame, settings: Settings) -> dict[str, Tensor]:
    """Every point of the cloud, faint, and as wide as the distance to its neighbours."""
    tuning = replace(settings.tuning, start_share=1.0, start_opacity=0.1, start_scale=1.0)
    return start_parameters(dataset, frame, replace(settings, budget=len(dataset.points), tuning=tuning))


class PlainTrainer:
    """With `fused_adam`, Adam is one kernel, as in gsplat's trainer after that release.

    With `tuning`, the loop has the five lines that bring in `Method`, and a budget of the start's count.
    """

    def __init__(
        self,
        start: Mapping[str, Tensor],
        views: ViewFeed,
        frame: Frame,
        device: torch.device,
        *,
        fused_adam: bool = False,
        least_degree: int = 0,
        tuning: Mapping[str, Any] | None = None,
    ) -> None:
        self.views, self.steps_done, self.least_degree = views, 0, least_degree
        self.params = {
            name: torch.nn.Parameter(t.detach().to(device, copy=True)) for name, t in start.items()
        }
        scene_scale = frame.radius
        rates = RATES | {"means": RATES["means"] * scene_scale}
        kind = {"fused": True} if fused_adam else {"foreach": True}  # the latter is torch's default on a GPU
        self.optimizers: dict[str, torch.optim.Optimizer] = {
            name: torch.optim.Adam([param], rates[name], eps=1e-15, **kind)  # type: ignore[arg-type]
            for name, param in self.params.items()
        }
        self.strategy = gsplat.DefaultStrategy()
        if tuning is not None:
            self.strategy = ScoreStrategy(budget=len(start["means"]))
            poses = views[0].viewmat.inverse()
            Method(STEPS, tuning=tuning).attach(
                self.params, self.optimizers, self.strategy, poses, start=False
            )
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizers["means"], 0.01 ** (1 / STEPS))
        self.state = self.strategy.initialize_state(scene_scale)

    def step(self) -> None:
        params, step, strategy = self.params, self.steps_done, self.strategy
        view = self.views[step]
        photo = view.rgb / 255
        render: Any = rasterization if photo.is_cpu else gsplat.rasterization
        images, _, info = render(
            *(params["means"], params["quats"], params["scales"].exp(), params["opacities"].sigmoid()),
            *(
                torch.cat([params["sh0"], params["shN"]], 1),
                view.viewmat,
                view.K,
                photo.shape[1],
                photo.shape[0],
            ),
            sh_degree=min(max(step // STEPS_A_DEGREE, self.least_degree), 3),
            near_plane=NEAR_PLANE,
            packed=False,
            absgrad=strategy.absgrad,
        )
        strategy.step_pre_backward(params, self.optimizers, self.state, step, info)
        image = images.squeeze(0)
        l1 = torch.nn.functional.l1_loss(image, photo)
        ((1 - SSIM_WEIGHT) * l1 + SSIM_WEIGHT * (1 - ssim(image, photo))).backward()
        for optimizer in self.optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        self.schedule.step()
        strategy.step_post_backward(params, self.optimizers, self.state, step, info, packed=False)
        self.steps_done += 1

    def state_dict(self) -> dict[str, Any]:
        """What a trainer that starts from its `params` needs in order to go on."""
        return {
            "params": self.params,
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "schedule": self.schedule.state_dict(),
            "state": self.state,
            "steps_done": self.steps_done,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(saved["optimizers"][name])
        self.schedule.load_state_dict(saved["schedule"])
        device = self.params["means"].device
        self.state = {key: v.to(device) if torch.is_tensor(v) else v for key, v in saved["state"].items()}
        self.steps_done = saved["steps_done"]

"""A small gsplat loop under `Method`. It keeps to the documented interface, so that any release runs it."""

from pathlib import Path

import torch

from splat_densify import Method, ScoreStrategy
from splat_densify.data.dataset import load_dataset
from splat_densify.render import photometric_loss, psnr, rasterization

FILES = Path(__file__).with_name("files")
DATASET = FILES / "dataset"
STEPS, BUDGET = 80, 60
# Rounds are 8 steps apart, so a pool holds two gradients after step 26. The average begins after step 60.
TUNING = {"pooled_views": 4, "pool_from": 0.0, "refine_every": 0.1, "average_last": 0.25}
STOPS = {"pool": 26, "average": 70}


def floats(array):
    return torch.tensor(array, dtype=torch.float32)


class Host:
    def __init__(self, saved=None, tuning=TUNING):
        dataset = load_dataset(DATASET)
        self.viewmats = torch.stack([floats(camera.world_to_camera) for camera in dataset.cameras])
        self.Ks = torch.stack([floats(camera.K) for camera in dataset.cameras])
        self.photos = [floats(dataset.photo(index).rgb / 255) for index in range(len(self.Ks))]
        values = saved["params"] if saved else start_values(dataset)
        self.params = torch.nn.ParameterDict({name: value.clone() for name, value in values.items()})
        self.optimizers = {name: torch.optim.Adam([param]) for name, param in self.params.items()}
        self.strategy, self.method = ScoreStrategy(budget=BUDGET), Method(STEPS, tuning=tuning)
        poses = self.viewmats.inverse()
        self.method.attach(self.params, self.optimizers, self.strategy, poses, start=not saved)
        self.state = self.strategy.initialize_state()
        if saved:
            for name, optimizer in self.optimizers.items():
                optimizer.load_state_dict(saved["optimizers"][name])
            self.strategy.load_state_dict(self.state, saved["strategy"])

    def render(self, view):
        params, (height, width) = self.params, self.photos[view].shape[:2]
        shapes = params["means"], params["quats"], params["scales"].exp(), params["opacities"].sigmoid()
        colors = torch.cat([params["sh0"], params["shN"]], 1)
        camera = self.viewmats[view, None], self.Ks[view, None], width, height
        images, _, info = rasterization(*shapes, colors, *camera, sh_degree=1, absgrad=True)
        return images[0], info

    def train(self, steps):
        model = self.params, self.optimizers
        for step in steps:
            view = step % len(self.photos)
            image, info = self.render(view)
            self.strategy.step_pre_backward(*model, self.state, step, info)
            photometric_loss(image, self.photos[view]).backward()
            for optimizer in self.optimizers.values():
                optimizer.step()
                optimizer.zero_grad()
            self.strategy.step_post_backward(*model, self.state, step, info)
        return self

    @torch.no_grad()
    def psnr(self):
        """On the training photos."""
        scores = [psnr(self.render(view)[0].clamp(0, 1), photo) for view, photo in enumerate(self.photos)]
        return float(sum(scores) / len(scores))

    def state_dict(self):
        return {
            "params": {name: param.detach().clone() for name, param in self.params.items()},
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "strategy": self.strategy.state_dict(self.state),
        }


def start_values(dataset):
    count = len(dataset.points)
    return {
        "means": floats(dataset.points),
        "quats": torch.randn(count, 4),
        "scales": torch.full((count, 3), -3.0),
        "opacities": torch.zeros(count),
        "sh0": floats(dataset.colors[:, None] / 255 - 0.5) / 0.282,
        "shN": torch.zeros(count, 3, 3),
    }

"""A host under `attach` and our own trainer end on the same model."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch

from splat_densify import Method, ScoreStrategy
from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.kernels import paths
from splat_densify.optim.rmsprop import seen_rows
from splat_densify.render import photometric_loss
from splat_densify.train.config import TrainConfig
from splat_densify.train.model import TrainingDrawer, draw
from splat_densify.train.operations import OPERATIONS
from splat_densify.train.settings import resolve
from splat_densify.train.settings.tuning import NO_SHAPING
from splat_densify.train.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:Thinned")
STEPS, BUDGET, CPU = 80, 1400, torch.device("cpu")
POOLED = {"pooled_views": 4, "pool_from": 0.3}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo_dataset(folder, size=32, views=12)
    return load_dataset(folder)


def trainer_with(dataset, tuning, saved=None, **flags):
    flags |= {"steps": STEPS, "budget": BUDGET, "background": "none", "exposure": "off", "stereo": "off"}
    own = {"slope_weight": 0} | NO_SHAPING  # the terms that a host's loss lacks
    config = TrainConfig(dataset=dataset.root, out=Path(), tuning=own | tuning, **flags)
    return Trainer(dataset, resolve(config, dataset), saved=saved)


class Host:
    """gsplat's loop, on the trainer's start, views and drawer. Its gradients are whole ones in `.grad`."""

    def __init__(self, trainer, tuning, **method):
        self.views, self.drawer, self.done = trainer.views, TrainingDrawer(CPU), 0
        self.params = {name: torch.nn.Parameter(t.detach().clone()) for name, t in trainer.params.items()}
        self.optimizers = {name: torch.optim.Adam([param]) for name, param in self.params.items()}
        order = trainer.settings.tuning.skip_unseen
        self.strategy = ScoreStrategy(budget=BUDGET, spatial_order=order)
        poses = np.linalg.inv([trainer.frame.viewmat(camera) for camera in trainer.dataset.cameras])
        self.method = Method(STEPS, tuning=tuning, **method)
        self.method.attach(self.params, self.optimizers, self.strategy, poses, start=False)
        for optimizer in self.optimizers.values():
            saved = optimizer.state_dict()
            assert saved["method"]["extent"] == pytest.approx(trainer.extent)
            saved["method"]["extent"] = trainer.extent  # to the last digit
            optimizer.load_state_dict(saved)
        self.state = self.strategy.initialize_state(trainer.extent) | {"seed": trainer.settings.seed}

    def step(self):
        model, view = (self.params, self.optimizers, self.state, self.done), self.views[self.done]
        degree = min(self.done // self.method.sh_degree_interval, 3)
        grads = {name: torch.zeros_like(param) for name, param in self.params.items()}
        seen = torch.zeros(len(grads["means"]))
        picture = self.drawer.draw(
            self.params, grads, seen, view, sh_degree=degree, depth=False, absgrad=True
        )
        self.strategy.step_pre_backward(*model, picture.info)
        photometric_loss(picture.image, view.rgb).backward()
        for name, param in self.params.items():
            param.grad = grads[name] if degree or name != "shN" else None
        for optimizer in self.optimizers.values():
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
        self.strategy.step_post_backward(*model, picture.info)
        self.done += 1


@pytest.fixture(params=["kernels", "plain torch"])
def kernels(request, monkeypatch):
    for operation in OPERATIONS if request.param == "plain torch" else ():
        if operation.name.startswith("RMSprop"):
            monkeypatch.setattr(operation, "paths", {CPU: paths.Path("torch", operation.reference)})
    return request.param == "kernels"


@pytest.mark.parametrize(
    ("tuning", "method"), [({}, {}), (POOLED, {}), (POOLED, {"optimizer": "adam", "schedule": "triangular"})]
)
def test_whole_runs_agree_to_rounding(dataset, kernels, tuning, method):
    trainer = trainer_with(dataset, tuning, **method)
    host, fused = Host(trainer, tuning, **method), set()
    while not trainer.done:
        host.step()
        trainer.step()
        fused.add("last_move" in host.optimizers["means"].state[host.params["means"]])
    assert (True in fused) == (kernels and not method)
    assert trainer.count == BUDGET
    torch.testing.assert_close(host.params, trainer.params)


def test_attach_gives_a_host_the_trainers_start(dataset):
    """The host starts as gsplat's trainer does: as wide as the gaps between points, and faint."""
    trainer, start = (
        trainer_with(dataset, {}),
        trainer_with(dataset, {"start_scale": 1, "start_opacity": 0.1}),
    )
    optimizers = {name: torch.optim.Adam([param]) for name, param in start.params.items()}
    poses = np.linalg.inv([trainer.frame.viewmat(camera) for camera in dataset.cameras])
    Method(STEPS).attach(start.params, optimizers, ScoreStrategy(budget=BUDGET), poses)
    torch.testing.assert_close(start.params, trainer.params)


PATHS = [
    ({}, {}),
    ({"skip_unseen": False}, {}),
    ({"drift": 0}, {}),
    ({}, {"optimizer": "adam"}),
    ({"sparsify_at": 0.1}, {"sh_keep": 0.3}),
    ({}, {"views_per_step": 2, "aggregator": "upgrad"}),
    ({}, {"strategy": "gsplat-mcmc"}),
]


@pytest.mark.parametrize(("tuning", "flags"), PATHS, ids=str)
def test_every_path_pools_and_resumes_amid_a_pool(dataset, tuning, flags):
    tuning = tuning | {"pooled_views": 4, "pool_from": 0, "refine_every": 0.2}
    trainer, moved, file = trainer_with(dataset, tuning, **flags), [], io.BytesIO()
    for _ in range(10):
        before = trainer.params["scales"].detach().clone()
        trainer.step()
        moved.append(not torch.equal(before, trainer.params["scales"]))
    size = 4 // flags.get("views_per_step", 1)
    assert moved == [step % size == 0 for step in range(10)]
    torch.save(trainer.state_dict(), file)
    resumed = trainer_with(
        dataset, tuning, torch.load(io.BytesIO(file.getvalue()), weights_only=True), **flags
    )
    for _ in range(12):
        trainer.step()
        resumed.step()
    assert all(map(torch.equal, trainer.params.values(), resumed.params.values()))


def test_rows_that_wait_end_where_they_would_have_without_waiting(dataset):
    """The gradients are given, so that no difference can grow through the picture."""

    def result(skips):
        calm = {"average_last": 0, "quats_rate": 1e-4, "scales_rate": 1e-4, "head_rate": 0}
        trainer, dice = trainer_with(dataset, POOLED | calm | {"refine_every": 0.2}), torch.Generator()
        trainer.engine.skips_unseen = skips
        before = {name: param.detach().clone() for name, param in trainer.params.items()}
        for _ in range(STEPS):
            shown = torch.rand(trainer.count, generator=dice) < 0.15
            grads = {name: torch.randn(t.shape, generator=dice) for name, t in before.items()}
            trainer.engine.update(
                {name: grad * shown.view(-1, *[1] * (grad.dim() - 1)) for name, grad in grads.items()}
            )
        return [trainer.params[name] - before[name] for name in seen_rows.NAMES]

    assert paths.largest_gap(result(True), result(False)) < 0.01


def test_the_trainers_gradients_are_those_of_rasterization_but_for_the_direction_of_colours(dataset):
    """So a host that draws with `rasterization` differs from `Host` above in that alone."""
    trainer = trainer_with(dataset, {})
    view, (grads, seen) = trainer.views[0], trainer.engine.pool.buffers()
    drawn = TrainingDrawer(CPU).draw(
        trainer.params, grads, seen, view, sh_degree=3, depth=False, absgrad=False
    )
    for image in drawn.image, draw(trainer.params, view).image:  # shN is still zero
        photometric_loss(image, view.rgb).backward()
    names = [name for name in grads if name != "quats"]  # of round Gaussians, which is noise
    assert paths.largest_gap([grads[name] for name in names], [trainer.params[n].grad for n in names]) < 1e-3

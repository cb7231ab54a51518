"""Tiny runs, and variants of the tiny dataset."""

import multiprocessing
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from splat_densify.data.capture.colmap import open_model
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.train.config import TrainConfig
from splat_densify.train.run import train
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer

STRATEGIES = ("score", "gsplat-default", "gsplat-absgrad", "gsplat-mcmc", "none")

# What tests count on, whatever the defaults are tuned to. In 20 updates, rounds follow 4, 8 and 12.
PINNED = {
    "means_rate": 4e-3,
    "scales_rate": 0.025,
    "quats_rate": 5e-3,
    "opacities_rate": 0.25,
    "sh0_rate": 0.012,
    "shN_rate": 6e-4,
    "means_decay": 0.01,
    "decay": 0.3,
    "rate_reset_at": 0.6,
    "rate_rewind": 0.5,
    "average_last": 0.2,
    "rmsprop_alpha": 0.999,
    "rmsprop_warmup": 0.4,
    "opacity_penalty": 0.0,
    "scale_penalty": 0.0,
    "mcmc_noise": 2e4,
    "start_share": 0.25,
    "start_opacity": 0.3,
    "start_scale": 1.0,
    "refine_start": 0.1,
    "refine_stop": 0.7,
    "refine_every": 0.2,
    "grow_gradient": 0.002,
    "prune_opacity": 0.005,
    "prune_large_after": 1.0,
    "opacity_reset_every": 0.0,
    "sh_degree_every": 0.1,
    "sparsify_at": 0.8,
}


def config_for(dataset, out="unused", tuning=(), **flags):
    flags = {"steps": 20, "budget": 400, "device": "cpu", "background": "none", "exposure": "off"} | flags
    return TrainConfig(dataset=dataset, out=Path(out), tuning=PINNED | dict(tuning), **flags)


def trainer_for(dataset, device="cpu", **flags):
    return Trainer(dataset, resolve(config_for(dataset.root, **flags), dataset), device)


def finish(trainer):
    while not trainer.done:
        trainer.step()
    return trainer


def run(dataset, out, **flags):
    """All events of a run."""
    return list(train(config_for(dataset, out, **flags)))


def resume(dataset, out, **flags):
    """All events of a run that is resumed with no other flags than `flags`."""
    return list(train(TrainConfig(dataset=dataset, out=out, resume=True, device="cpu", **flags)))


def run_until(step, dataset, out, **flags):
    """Abandon a run at `step`, as a crash would."""
    events = train(config_for(dataset, out, **flags))
    next(event for event in events if event.step >= step)
    events.close()


def processes():
    """Makes real processes that need not import torch again."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.train.runs", "torch._dynamo", "splat_densify.render.cpu.back_end"])
    return context


def with_model(source, folder, **changes):
    """A copy of a dataset, in which each named field of the model has gone through a function."""
    model = open_model(source).model
    shutil.copytree(source / "images", folder / "images")
    changed = {name: change(getattr(model, name)) for name, change in changes.items()}
    write_model(folder / "sparse" / "0", replace(model, **changed))
    return folder


def moved(source, folder, shift=(0, 0, 0), scale=1.0):
    """A copy of a dataset in other coordinates: scale * position + shift."""

    def move(shot):
        translation = scale * np.array(shot.translation) - shot.world_to_camera[:3, :3] @ shift
        return replace(shot, translation=tuple(translation))

    return with_model(source, folder, shots=lambda s: tuple(map(move, s)), points=lambda p: scale * p + shift)


def write_masks(dataset, folder, columns):
    """For every photo, a mask that is white in the slice `columns`."""
    folder.mkdir()
    for photo in (dataset / "images").iterdir():
        mask = np.zeros((24, 32), np.uint8)
        mask[:, columns] = 255
        Image.fromarray(mask).save(folder / photo.name)
    return folder


def with_photos(source, folder, change):
    """A copy of a dataset in which each photo's array has gone through `change`."""
    shutil.copytree(source, folder)
    for path in (folder / "images").iterdir():
        Image.fromarray(change(np.array(Image.open(path)))).save(path)
    return folder

"""A picture from outside the camera path, on white, without the far Gaussians: PSNR hides hollow scenes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarking.quality.comparisons import at_equal_count
from benchmarking.runs import Flags, Runner, each
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.splats.reading import read_splats
from splat_densify.files import atomic_write
from splat_densify.train.evaluation import display
from splat_densify.train.evaluation.solidity import without_far
from splat_densify.train.frame import frame_of
from splat_densify.train.model import from_splats
from splat_densify.train.views import load_view

SIZE = 480
BACK, ASIDE = 1.0, 0.5  # viewing distances from the middle camera, which keeps looking at the same place


def picture(splats: Path, scene: Path) -> Image.Image:
    dataset = load_dataset(scene, DatasetOptions(max_size=SIZE))
    frame = frame_of(dataset)
    view = load_view(dataset, frame, len(dataset.cameras) // 2, (255, 255, 255))
    angle = np.arctan2(ASIDE, 1 + BACK)
    turn, shift = torch.eye(4), torch.eye(4)
    turn[0, 0] = turn[2, 2] = np.cos(angle)
    turn[0, 2], turn[2, 0] = np.sin(angle), -np.sin(angle)
    shift[0, 3], shift[2, 3] = -ASIDE, BACK
    gaussians, _ = without_far(from_splats(read_splats(splats), frame, torch.device("cpu")), dataset, frame)
    image = display(gaussians, replace(view, viewmat=turn @ shift @ view.viewmat))
    return Image.fromarray((image * 255).round().byte().numpy())


def pictures(runner: Runner, size: Flags) -> str:
    runs = each(lambda scene: runner.run(scene, at_equal_count(runner, scene, size)), runner.scenes)
    for (name, scene), run in zip(runner.scenes.items(), runs, strict=True):
        with atomic_write(runner.out / f"outside-{name}.png") as file:
            picture(run["folder"], scene).save(file, "PNG")
    return f"Look at outside-*.png in {runner.out}."

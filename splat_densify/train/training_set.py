"""A dataset for a loop of one's own: the trainer's views, start, scores and PLY, without its loop."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.dataset import Dataset
from splat_densify.data.run_record import split_mark
from splat_densify.data.splats import Splats
from splat_densify.data.splats.ply import write_ply
from splat_densify.errors import InputError
from splat_densify.train.config import TrainConfig
from splat_densify.train.depth_use import choose_depth
from splat_densify.train.evaluation import evaluate
from splat_densify.train.evaluation.shape import measured_maps
from splat_densify.train.frame import frame_of
from splat_densify.train.model import to_splats
from splat_densify.train.settings import resolve
from splat_densify.train.start import start_parameters
from splat_densify.train.start.stereo import find_seeds
from splat_densify.train.views import View, ViewFeed


class TrainingSet:
    """The training photos of a dataset as tensors, and Gaussians that fit their cameras.

    The scene is shifted to the middle of the cameras, and scaled so that they stand about one unit from what
    they see. `frame.to_local` takes the dataset's positions there, and `save_ply` takes the Gaussians back.

    Args:
        dataset: From `load_dataset`.
        device: Where the tensors go.
        seed: Decides the start and the order of the photos.
        depth: As `train --depth`. The maps' points join the start, and each view has its map as `depth`.
    """

    def __init__(
        self, dataset: Dataset, device: torch.device | str = "cpu", seed: int = 0, depth: Path | str = "auto"
    ) -> None:
        if not dataset.train:
            raise InputError(f"Every photo of {dataset.root} is held out. test_every=0 holds out none.")
        self.dataset, self.seed = dataset, seed
        self.device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0"
        self.frame = frame_of(dataset)
        self._depth = choose_depth(str(depth), None, dataset, self.device)
        self._maps = self._depth.maps(dataset)
        self._views = ViewFeed(dataset, self.frame, seed, self.device, spread=True, maps=self._maps)

    @property
    def camtoworlds(self) -> Tensor:
        """The training cameras [C, 4, 4], for `Method.attach`."""
        viewmats = [self.frame.viewmat(self.dataset.cameras[index]) for index in self.dataset.train]
        return torch.tensor(np.linalg.inv(viewmats), dtype=torch.float32, device=self.device)

    def start(self, budget: int, sh_degree: int = 3) -> torch.nn.ParameterDict:
        """Round Gaussians under gsplat's names, each as wide as the distance to its neighbours.

        They lie on the points that `splat-densify train` starts from: the dataset's, thinned to leave room
        below `budget`, and more from matching the photos if those are few.
        """
        plain: dict[str, Any] = {"background": "none", "exposure": "off", "tuning": {"start_scale": 1.0}}
        plain |= {"depth": "off", "stereo": "off" if self._depth.fills_start else "auto"}
        config = TrainConfig(
            dataset=self.dataset.root, out=Path(), budget=budget, sh_degree=sh_degree, seed=self.seed, **plain
        )
        settings, seeds = resolve(config, self.dataset, self.device), None
        if count := settings.stereo_seeds:
            seeds = find_seeds(self.dataset, self.frame, count, self.seed, self.device, None)
        values = start_parameters(self.dataset, self.frame, settings, seeds, self._maps)
        return torch.nn.ParameterDict(values).to(self.device)

    def view(self, step: int) -> View:
        """The camera and photo for a step. Each pass shows every training photo once, and no held-out one."""
        return self._views[step]

    def evaluate(self, params: Mapping[str, Tensor]) -> dict[str, Any]:
        """The scores on the held-out photos, as `splat-densify eval` gives them for the saved file."""
        measured = measured_maps(self.dataset, self._depth.scored_folder(self.dataset), needed=False)
        return evaluate(self._splats(params), self.dataset, self.device, depth=measured)

    def save_ply(self, params: Mapping[str, Tensor], path: Path | str) -> None:
        """Write the visible Gaussians in the dataset's coordinates. `params["opacities"]` holds logits.

        The file records which photos `view` never gave, so that `eval` and `compare` know them as held out.
        """
        write_ply(Path(path), self._splats(params))

    def _splats(self, params: Mapping[str, Tensor]) -> Splats:
        return replace(to_splats(params, self.frame), split=split_mark(self.dataset))

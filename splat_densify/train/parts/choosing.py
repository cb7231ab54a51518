"""Which learned parts a run has."""

import torch

from splat_densify.data.dataset import Dataset
from splat_densify.train.frame import Frame
from splat_densify.train.parts.corrections import Exposure, Poses, world_freedoms
from splat_densify.train.parts.learned import LearnedPart, PhotoRows
from splat_densify.train.settings import Settings


def learned_parts(
    settings: Settings, dataset: Dataset, frame: Frame, device: torch.device
) -> list[LearnedPart]:
    """The parts that `settings` turn on, at their start values."""
    tuning = settings.tuning
    parts: list[LearnedPart] = []
    if settings.exposure:
        rows = PhotoRows(dataset, 3).to(device)
        parts.append(Exposure("exposure", rows, tuning.exposure_rate, tuning.correction_decay))
    if settings.refine_poses:
        rows, freedoms = PhotoRows(dataset, 6).to(device), world_freedoms(dataset, frame).to(device)
        start = settings.update_at(tuning.poses_start)
        parts.append(Poses("poses", rows, tuning.poses_rate, tuning.correction_decay, start, freedoms))
    return parts

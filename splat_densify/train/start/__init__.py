"""The Gaussians that a run starts from: the dataset's points, or a splat file."""

from splat_densify.train.start.cloud import start_parameters

__all__ = ["start_parameters"]

"""A run on disk: its loop, folder, checkpoints, log and signals."""

from splat_densify.train.run.loop import train

__all__ = ["train"]

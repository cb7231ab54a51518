"""Scoring Gaussians on held-out photos."""

from splat_densify.train.evaluation.scoring import display, evaluate, has_pixels, photo_scores

__all__ = ["display", "evaluate", "has_pixels", "photo_scores"]
